package index

import (
	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

// A touched value is indexed like any other, and marked in its row. So the index is the only copy of the touches
// in memory, and they take none of their own.

// maxTouchedKeys bounds the keys of one document that touches may set, and so the log and the memory of a fetch.
const maxTouchedKeys = 4

// Touchable returns the numbers of the selected documents that have a timestamp under a key, and room for this one.
func (d *Documents) Touchable(selection Selection, key record.KeyDigest, spelling string) (numbers []int64) {
	for slot := range roaring.Values(d.selector().slots(selection)) {
		r := d.rows.at(slot)
		place, id, f := d.findTimestamp(r, key)
		if f == nil || (!r.isTouched(place) && r.touchedCount() >= maxTouchedKeys) {
			continue
		}
		if old, _ := d.metadata.terms.at(id).value.Spelling(); len(spelling) <= len(old) || d.mayLengthen(r) {
			numbers = append(numbers, r.number)
		}
	}
	return numbers
}

// mayLengthen reports whether any touches are sure to leave a row's metadata within the limit.
func (d *Documents) mayLengthen(r *row) bool {
	stored := int(r.size) - int(r.idBytes) - int(r.textKiB)<<10 - 4*d.vectors.Dimension()
	return stored+maxTouchedKeys*record.MaxTimestampBytes <= record.MaxMetadataBytes
}

// findTimestamp returns a row's term under a key, and its place. The field is nil unless that is a timestamp.
func (d *Documents) findTimestamp(r *row, key record.KeyDigest) (place int, id uint32, _ *field) {
	for place, id := range r.placedTerms() {
		t := d.metadata.terms.at(id)
		if _, isTimestamp := t.value.Time(); isTimestamp && !t.isElement() {
			if f := *d.metadata.fieldByID.at(t.fieldID()); record.DigestOf(f.key) == key {
				return place, id, f
			}
		}
	}
	return 0, 0, nil
}

// Touch applies a touch, unless its document has gone or has been written since. It disturbs no search.
func (d *Documents) Touch(touch record.Touch) {
	value, isTimestamp := filter.TimestampValue(touch.Time)
	slot, found := d.rows.slotOfNumber(touch.Number)
	if !isTimestamp || !found || d.rows.at(slot).version > touch.Version {
		return
	}
	if place, id, f := d.findTimestamp(d.rows.at(slot), touch.Key); f != nil {
		d.metadata.removeTerm(slot, f, id)
		d.rows.touch(slot, place, d.metadata.addTerm(slot, f, value, false))
	}
}

// TouchCount is the number of values that touches have set, and no write has replaced since.
func (d *Documents) TouchCount() int64 { return d.rows.touched }

// TouchesOf returns the touches that some documents have now, by id.
func (d *Documents) TouchesOf(refs []Ref) map[string][]record.Touch {
	touches := map[string][]record.Touch{}
	if d.rows.touched == 0 {
		return touches
	}
	for _, ref := range refs {
		if slot, found := d.rows.slotOfID(ref.ID); found && d.rows.at(slot).touchedCount() > 0 {
			touches[ref.ID] = d.appendTouches(nil, d.rows.at(slot))
		}
	}
	return touches
}

// TouchesFrom returns the touches of the next few slots, and the slot to go on from. That is 0 after the last.
func (d *Documents) TouchesFrom(slot uint32) (touches []record.Touch, next uint32) {
	const step = 1024
	for next = slot; next < d.rows.bySlot.len; next++ {
		if next == slot+step || len(touches) >= step {
			return touches, next
		}
		touches = d.appendTouches(touches, d.rows.at(next))
	}
	return touches, 0
}

func (d *Documents) appendTouches(touches []record.Touch, r *row) []record.Touch {
	for place, id := range r.placedTerms() {
		if r.isTouched(place) {
			t := d.metadata.terms.at(id)
			spelling, _ := t.value.Spelling()
			key := record.DigestOf((*d.metadata.fieldByID.at(t.fieldID())).key)
			touches = append(touches, record.Touch{Number: r.number, Version: r.version, Key: key, Time: spelling})
		}
	}
	return touches
}
