package model

import (
	"math"
	"slices"
	"strings"
)

type tenantModel struct {
	name  string
	quota int
	content
}

// content is what goes when a tenant is deleted.
type content struct {
	// documents is in id order.
	documents []document
	// idempotency holds the records by Idempotency-Key.
	idempotency map[string]idempotencyRecord
	// hadWrite means that a write was sent, which may have made a store.
	hadWrite bool
}

func noContent() content { return content{idempotency: map[string]idempotencyRecord{}} }

type document struct {
	ID       string    `json:"id"`
	Text     string    `json:"text"`
	Metadata metadata  `json:"metadata"`
	Vector   []float64 `json:"vector"`
	// arrival is higher for a document that was first stored later.
	arrival int
}

// A member is a key of metadata. The zero member stands for a missing key.
type member struct {
	key    string
	source raw
	value  any
	rank   rank
}

func newMember(key string, source raw) member {
	value := source.value()
	return member{key, source, value, rankOf(value)}
}

func (m member) exists() bool { return m.source != "" }

type metadata []member

func (m metadata) index(key string) int {
	return slices.IndexFunc(m, func(found member) bool { return found.key == key })
}

func (m metadata) get(key string) member {
	if i := m.index(key); i >= 0 {
		return m[i]
	}
	return member{}
}

func (m metadata) source() raw {
	members := make([]string, len(m))
	for i, member := range m {
		members[i] = `"` + member.key + `":` + string(member.source)
	}
	return raw("{" + strings.Join(members, ",") + "}")
}

func (m metadata) MarshalJSON() ([]byte, error) { return m.source().MarshalJSON() }

// patched leaves a key that is set in its place, and puts new ones last.
func (m metadata) patched(set metadata, unset []string) metadata {
	m = slices.DeleteFunc(slices.Clone(m), func(old member) bool {
		return slices.Contains(unset, old.key) && !set.get(old.key).exists()
	})
	for _, member := range set {
		if i := m.index(member.key); i >= 0 {
			m[i] = member
		} else {
			m = append(m, member)
		}
	}
	return m
}

func find(documents []document, id string) (int, bool) {
	return slices.BinarySearchFunc(documents, id, func(d document, id string) int { return strings.Compare(d.ID, id) })
}

// changed deletes, and then puts.
func changed(documents, deletes, puts []document) []document {
	documents = slices.DeleteFunc(slices.Clone(documents), func(d document) bool {
		_, found := find(deletes, d.ID)
		return found
	})
	var last int
	for _, d := range documents {
		last = max(last, d.arrival)
	}
	for _, d := range puts {
		if i, found := find(documents, d.ID); found {
			d.arrival = documents[i].arrival
			documents[i] = d
		} else {
			last++
			d.arrival = last
			documents = slices.Insert(documents, i, d)
		}
	}
	return documents
}

// sortByKey takes documents in id order, and leaves ties so.
func sortByKey(documents []document, key string, descending bool) {
	slices.SortStableFunc(documents, func(a, b document) int {
		x, y := a.Metadata.get(key).rank, b.Metadata.get(key).rank
		switch {
		case x.class == unordered || y.class == unordered:
			return y.class - x.class
		case descending:
			return y.compare(x)
		}
		return x.compare(y)
	})
}

// valueCounts is by the JSON of normalised values.
func valueCounts(documents []document, key string) map[string]int {
	counts := map[string]int{}
	for _, d := range documents {
		m := d.Metadata.get(key)
		values, isArray := m.value.([]any)
		if !isArray && m.exists() {
			values = []any{m.value}
		}
		distinct := map[string]bool{}
		for _, value := range values {
			distinct[encode(value)] = true
		}
		for value := range distinct {
			counts[value]++
		}
	}
	return counts
}

// children reads each string as a path, in which empty segments do not count.
func children(documents []document, of childrenOf) []string {
	split := func(path string) []string { return strings.FieldsFunc(path, func(r rune) bool { return r == '/' }) }
	parent, found := split(of.Parent), []string{}
	for _, d := range documents {
		path, _ := d.Metadata.get(of.Key).value.(string)
		if segments := split(path); len(segments) > len(parent) && slices.Equal(segments[:len(parent)], parent) {
			found = append(found, segments[len(parent)])
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func cosine(a, b []float64) float64 {
	var ab, aa, bb float64
	for i := range a {
		ab, aa, bb = ab+a[i]*b[i], aa+a[i]*a[i], bb+b[i]*b[i]
	}
	if ab == 0 {
		return 0
	}
	return ab / math.Sqrt(aa*bb)
}
