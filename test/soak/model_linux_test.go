//go:build privileged

package soak

import (
	"fmt"
	"hash/maphash"
	"slices"
	"testing"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

// A fingerprint stands for the content of a record. Their sum stands for a whole tenant.
type fingerprint uint64

var hashSeed = maphash.MakeSeed()

func hashOf(parts ...string) fingerprint {
	var hash maphash.Hash
	hash.SetSeed(hashSeed)
	for _, part := range parts {
		_, _ = hash.WriteString(part) // it never fails
		_ = hash.WriteByte(0)
	}
	return fingerprint(hash.Sum64())
}

// documentFingerprint leaves out the time of the last recall, because a touch may be lost.
func documentFingerprint(id, text string, metadata []byte, vector []float32) fingerprint {
	sum := hashOf(id, text, string(record.EncodeVector(vector)))
	fields, _ := filter.ParseFields(metadata) // what cannot be read has no fields, and so differs
	for _, field := range fields {
		if field.Key != lastAccessedKey {
			sum += hashOf(id, field.Key, string(field.Value))
		}
	}
	return sum
}

// noteKey names a note among the documents.
func noteKey(number int64) string { return fmt.Sprint("#", number) }

func noteFingerprint(number int64, text string) fingerprint { return hashOf(noteKey(number), text) }

// A model is what a tenant must hold: the outcome of every acknowledged write, and of no other.
type model struct {
	records map[string]fingerprint
	// userOf has each document's user, and documentsOf each user's documents.
	userOf      map[string]string
	documentsOf map[string][]string
	notes       []int64

	sum fingerprint
	// history has the sum after each write, so that an export can be any one moment.
	history []fingerprint
}

func newModel() *model {
	return &model{
		records: map[string]fingerprint{}, userOf: map[string]string{}, documentsOf: map[string][]string{},
		history: []fingerprint{0},
	}
}

func (m *model) documentCount() int { return len(m.userOf) }

// change applies one atomic write.
func (m *model) change(deleted []string, put []memory) {
	for _, id := range slices.Clone(deleted) {
		m.removeDocument(id)
	}
	for _, each := range put {
		id := *each.ID
		m.removeDocument(id)
		m.userOf[id] = each.user
		m.documentsOf[each.user] = append(m.documentsOf[each.user], id)
		m.add(id, documentFingerprint(id, each.Text, each.Metadata, each.Vector))
	}
	m.history = append(m.history, m.sum)
}

func (m *model) removeDocument(id string) {
	user, isThere := m.userOf[id]
	if !isThere {
		return
	}
	m.remove(id)
	delete(m.userOf, id)
	m.documentsOf[user] = slices.DeleteFunc(m.documentsOf[user], func(other string) bool { return other == id })
	if len(m.documentsOf[user]) == 0 {
		delete(m.documentsOf, user)
	}
}

func (m *model) addNote(number int64, text string) {
	m.notes = append(m.notes, number)
	m.add(noteKey(number), noteFingerprint(number, text))
	m.history = append(m.history, m.sum)
}

func (m *model) removeOldestNotes(count int) {
	for _, number := range m.notes[:count] {
		m.remove(noteKey(number))
	}
	m.notes = m.notes[count:]
	m.history = append(m.history, m.sum)
}

func (m *model) add(key string, content fingerprint) {
	m.records[key] = content
	m.sum += content
}

func (m *model) remove(key string) {
	m.sum -= m.records[key]
	delete(m.records, key)
}

// differences names each record that is not as the model has it.
func (m *model) differences(stored map[string]fingerprint) (found []string) {
	for key, want := range m.records {
		if got, isThere := stored[key]; !isThere {
			found = append(found, key+" is lost")
		} else if got != want {
			found = append(found, key+" has changed")
		}
	}
	for key := range stored {
		if _, isWanted := m.records[key]; !isWanted {
			found = append(found, key+" should not be there")
		}
	}
	slices.Sort(found)
	return found
}

func TestTheModelFindsLostChangedAndUnwantedRecords(t *testing.T) {
	m := newModel()
	for number := range int64(4) {
		m.addNote(number, "text")
	}
	m.removeOldestNotes(1)
	got := m.differences(map[string]fingerprint{
		"#0": noteFingerprint(0, "text"), "#1": noteFingerprint(1, "text"), "#2": noteFingerprint(2, "other"),
	})
	if want := []string{"#0 should not be there", "#2 has changed", "#3 is lost"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
