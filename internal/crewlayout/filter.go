package crewlayout

import (
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

// Filter is a condition in the engine's filter language. An empty one selects everything.
//
// The filters on scopes, categories, sources and times do not check the kind. Combine them with
// OfKind(Memory), because any client can write the keys that they read.
type Filter map[string]any

// AllOf selects the records that all of the filters select.
func AllOf(filters ...Filter) Filter {
	conditions := slices.DeleteFunc(slices.Clone(filters), func(f Filter) bool { return len(f) == 0 })
	switch len(conditions) {
	case 0:
		return Filter{}
	case 1:
		return conditions[0]
	}
	return Filter{"$and": conditions}
}

// OfKind selects the records that Decode gives this kind.
func OfKind(kind Kind) Filter {
	if kind == Document {
		return AllOf(exists(CollectionKey, false), exists(UserCollectionKey, false))
	}
	hasCollection := anyOf(exists(CollectionKey, true), exists(UserCollectionKey, true))
	return AllOf(hasCollection, exists(ScopeKey, kind == Memory))
}

// InCollection selects the records of a collection, whoever they belong to. The default collection has an empty name.
func InCollection(name string) Filter {
	return anyOf(Filter{CollectionKey: name}, Filter{UserCollectionKey: name})
}

// OfUser selects the records of an end user.
func OfUser(name string) Filter { return Filter{record.UserKey: record.UserDigest(name)} }

// InScope selects the memories in or below a scope. The Python package selects the same ones by a marker key.
// This reads the scope itself, so that any record that a listing shows in a scope can be forgotten by that scope.
func InScope(scope Scope) Filter {
	if scope.IsRoot() {
		return Filter{}
	}
	path := scope.String()
	// "0" is the byte after "/", so the range holds just the paths that go on with a slash.
	below := Filter{"$gte": path + "/", "$lt": path + "0"}
	return anyOf(Filter{ScopeKey: path}, Filter{ScopeKey: below})
}

// WithAnyCategory selects the memories that have at least one of the categories.
func WithAnyCategory(categories []string) Filter {
	return Filter{categoriesKey: Filter{"$in": categories}}
}

// FromSource selects the memories that were saved with this source.
func FromSource(source string) Filter { return Filter{sourceKey: source} }

// CreatedBefore selects the memories that are older than a time.
func CreatedBefore(cutoff time.Time) Filter {
	return Filter{CreatedAtKey: Filter{"$lt": formatTimestamp(cutoff)}}
}

func anyOf(filters ...Filter) Filter { return Filter{"$or": filters} }

func exists(key string, isPresent bool) Filter { return Filter{key: Filter{"$exists": isPresent}} }

// formatTimestamp writes a time as Python's isoformat does: in UTC with no zone, and with microseconds unless zero.
func formatTimestamp(t time.Time) string {
	t = t.UTC().Truncate(time.Microsecond)
	if t.Nanosecond() == 0 {
		return t.Format("2006-01-02T15:04:05")
	}
	return t.Format("2006-01-02T15:04:05.000000")
}
