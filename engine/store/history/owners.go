package history

import (
	"context"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// This file lists kept states by their end user, so that erasing one user's does not read everyone else's.

// anyone owns the states that may be of any user: notes, and documents whose record.UserKey is not a string.
var anyone = hash{}

// listings returns the entry that lists the state under its owner, if it has one.
func (k *kept) listings() []store.Entry {
	under := func(owner hash) []store.Entry {
		return []store.Entry{{Key: ownedBy(owner).number(k.lineage).number(k.state), Value: []byte{0}}}
	}
	if k.key.Kind == record.Note {
		return under(anyone)
	}
	fields, _ := filter.ParseFields(k.metadata) // no filter selects metadata that cannot be read
	for _, field := range fields {
		if field.Key != record.UserKey {
			continue
		}
		if user, isText := field.Value.Text(); isText {
			return under(hashOf(user))
		}
		return under(anyone)
	}
	return nil
}

// VisitSelectable is VisitKept for all keys, but may leave out the documents that a filter cannot select.
func VisitSelectable(
	ctx context.Context, journal store.JournalReader, selected filter.Filter, visit func(record.Record),
) error {
	owner, hasOne := ownerIn(selected)
	if !hasOne {
		return VisitKept(ctx, journal, nil, visit)
	}
	stateOf := func(listing store.Entry) key { return stateKey(numberAt(listing.Key, 16), lastNumberIn(listing.Key)) }
	for _, each := range []hash{owner, anyone} {
		err := scanPages(ctx, journal, ownedBy(each).all(), func(listings []store.Entry) error {
			found, err := getEach[kept](ctx, journal, listings, stateOf)
			for _, k := range present(found) {
				visit(k.record())
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ownerIn reports whether a filter selects only the documents of one user.
func ownerIn(selected filter.Filter) (hash, bool) {
	switch f := selected.(type) {
	case filter.Equals:
		if f.Key == record.UserKey && len(f.Values) == 1 {
			user, isText := f.Values[0].Text()
			return hashOf(user), isText
		}
	case filter.All:
		for _, part := range f {
			if owner, hasOne := ownerIn(part); hasOne {
				return owner, true
			}
		}
	}
	return hash{}, false
}
