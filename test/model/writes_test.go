package model

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"

	"pgregory.net/rapid"
)

// A write is a request, and what it should make of a tenant's documents.
type write struct {
	route, body, key string
	apply            func([]document) ([]document, outcome)
}

// An outcome is a reply, or just the code of a problem.
type outcome struct {
	Status   int
	Body     string
	Replayed bool
}

type receipt struct {
	request string
	outcome outcome
}

func success(body object) outcome { return outcome{Status: http.StatusOK, Body: encode(body)} }

var (
	invalid   = outcome{Status: http.StatusUnprocessableEntity, Body: "invalid_request"}
	keyReused = outcome{Status: http.StatusUnprocessableEntity, Body: "idempotency_key_reused"}
	overQuota = outcome{Status: http.StatusTooManyRequests, Body: "quota_exceeded"}
	missing   = outcome{Status: http.StatusConflict, Body: "document_missing"}
	notFound  = outcome{Status: http.StatusNotFound, Body: "not_found"}
)

func (m *tenantModel) expect(w write) outcome {
	after, result := w.apply(m.documents)
	earlier, isKnown := m.receipts[w.key]
	m.hadWrite = true
	switch {
	case result == invalid:
		return invalid
	case isKnown && earlier.request != w.route+w.body:
		return keyReused
	case isKnown:
		earlier.outcome.Replayed = true
		return earlier.outcome
	case result == missing:
		return missing
	case m.quota > 0 && len(after) > max(m.quota, len(m.documents)):
		return overQuota
	}
	if m.documents = after; w.key != "" {
		m.receipts[w.key] = receipt{w.route + w.body, result}
	}
	return result
}

func (s step) outcome(route, body, key string) outcome {
	reply := s.send(route, body, key)
	var decoded object
	must(s.T, json.Unmarshal(reply.Body.Bytes(), &decoded))
	got := outcome{reply.Code, encode(decoded), reply.Header().Get("Idempotent-Replayed") == "true"}
	if code, isProblem := decoded["code"].(string); isProblem {
		got.Body = code
	}
	return got
}

func (s step) commit(w write) { s.agree("outcome", s.outcome(w.route, w.body, w.key), s.expect(w)) }

// write sends w with or without an Idempotency-Key. There are few keys, so that some are reused.
func (s step) write(w write) {
	if s.below(2) == 1 {
		w.key = string(rune('a' + s.below(20)))
		s.keyed = append(s.keyed, w)
	}
	s.commit(w)
}

// retry sends an earlier write again. The tenant may be the other one, or have been deleted since.
func (s step) retry() {
	if len(s.keyed) > 0 {
		s.commit(s.keyed[s.below(len(s.keyed))])
	}
}

func adding(route string, body any, puts ...document) write {
	return write{route: route, body: encode(body), apply: func(before []document) ([]document, outcome) {
		return changed(before, nil, puts), success(object{"added": len(puts)})
	}}
}

func (s step) put() {
	d := roll(s, dice.document)
	s.write(adding("POST documents", d, d))
}

func (s step) batch() {
	documents := roll(s, dice.documents)
	s.write(adding("POST documents/batch", documents, documents...))
}

// load fills the tenant until its index uses the strategies for many rows. The documents come
// from one seed, since rapid could not shrink so many draws in time.
func (s step) load() {
	d := dice{below: rand.New(rand.NewPCG(rapid.Uint64().Draw(s.T, "seed"), 0)).IntN}
	documents := times(max(1, []int{1, 300, 300, 300}[s.below(4)]-len(s.documents)), d.document)
	s.commit(adding("POST documents/batch", documents, documents...))
}

// A target is the documents that a write applies to.
type target struct {
	selection
	All bool `json:"all,omitzero"`
}

func (t target) isValid() bool { return t.All == (t.IDs == nil && hasNoCondition(t.filter())) }

// target is mostly narrow, or tenants would seldom stay large.
func (d dice) target() target {
	t := target{selection: d.selection()}
	if t.IDs == nil && len(t.of(d.stored)) > 60 && d.below(4) > 0 {
		t.IDs = d.ids()
	}
	t.All = !t.isValid() != (d.below(12) == 1)
	return t
}

// writeTo passes apply the documents that t selects.
func (s step) writeTo(t target, route string, body any, apply func(before, selected []document) ([]document, object)) {
	s.write(write{route: route, body: encode(body), apply: func(before []document) ([]document, outcome) {
		if !t.isValid() {
			return before, invalid
		}
		after, reply := apply(before, t.of(before))
		return after, success(reply)
	}})
}

func (s step) deleteSelected() { s.deleteTarget(roll(s, dice.target)) }

// thin deletes most documents, which takes the index back to its strategies for few rows.
func (s step) thin() {
	ids := []string{}
	for i, d := range s.documents {
		if i%6 > 0 {
			ids = append(ids, d.ID)
		}
	}
	s.deleteTarget(target{selection: selection{IDs: ids}})
	s.checkIndex()
}

func (s step) deleteTarget(t target) {
	s.writeTo(t, "POST documents/delete", t, func(before, selected []document) ([]document, object) {
		return changed(before, selected, nil), object{"deleted": len(selected)}
	})
}

func (s step) change() {
	t, puts := roll(s, dice.target), roll(s, dice.documents)
	if doomed := t.of(s.documents); len(doomed) > 0 {
		puts[0].ID = doomed[0].ID
	}
	s.writeTo(t, "POST documents/write", object{"put": puts, "delete": t}, func(before, selected []document) ([]document, object) {
		return changed(before, selected, puts), object{"added": len(puts), "deleted": len(selected)}
	})
}

// replace puts documents on the condition that some exist. It may delete those, so that a retry finds them gone.
func (s step) replace() {
	required, puts := roll(s, func(d dice) []string { return upTo(d, 2, d.id) }), roll(s, dice.documents)
	doomed := selection{IDs: required[:s.below(len(required)+1)]}
	body := encode(object{"require_ids": required, "delete": doomed, "put": puts})
	s.write(write{route: "POST documents/write", body: body, apply: func(before []document) ([]document, outcome) {
		if !every(required, func(id string) bool { _, found := find(before, id); return found }) {
			return before, missing
		}
		deleted := doomed.of(before)
		return changed(before, deleted, puts), success(object{"added": len(puts), "deleted": len(deleted)})
	}})
}

func (s step) patch() {
	type request struct {
		target
		Set   metadata `json:"set"`
		Unset []string `json:"unset"`
	}
	p := roll(s, func(d dice) request { return request{d.target(), d.metadata(d.below(3)), upTo(d, 2, d.key)} })
	s.writeTo(p.target, "POST documents/patch", p, func(before, selected []document) ([]document, object) {
		for i := range selected {
			selected[i].Metadata = selected[i].Metadata.patched(p.Set, p.Unset)
		}
		return changed(before, nil, selected), object{"patched": len(selected)}
	})
}

func (s step) deleteByPath() { s.write(deletion(roll(s, dice.id))) }

func deletion(id string) write {
	return write{route: "DELETE documents/" + url.PathEscape(id), apply: func(before []document) ([]document, outcome) {
		if i, found := find(before, id); found {
			return slices.Delete(slices.Clone(before), i, i+1), success(object{"deleted": true})
		}
		return before, notFound
	}}
}

func (s step) deleteTenant() {
	s.audit()
	got, want := s.outcome("DELETE admin/tenants/"+s.name, "", ""), success(object{"deleted": true})
	// Reads make no store. A write that left nothing may have made one or not.
	if !s.hadWrite || (len(s.documents)+len(s.receipts) == 0 && got == notFound) {
		want = notFound
	}
	s.agree("outcome", got, want)
	s.content = noContent()
}
