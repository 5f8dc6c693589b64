package model

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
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

type idempotencyRecord struct {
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
	earlier, isKnown := m.idempotency[w.key]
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
	m.documents = after
	if w.key != "" {
		m.idempotency[w.key] = idempotencyRecord{w.route + w.body, result}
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

func (s step) commit(w write) {
	s.assertEqual("outcome", s.outcome(w.route, w.body, w.key), s.expect(w))
}

// write sends w with or without an Idempotency-Key. There are few keys, so that some are reused.
func (s step) write(w write) {
	if s.intN(2) == 1 {
		w.key = string(rune('a' + s.intN(20)))
		s.keyed = append(s.keyed, w)
	}
	s.commit(w)
}

// retry sends an earlier write again. The tenant may be the other one, or have been deleted since.
func (s step) retry() {
	if len(s.keyed) > 0 {
		s.commit(s.keyed[s.intN(len(s.keyed))])
	}
}

func adding(route string, body any, puts ...document) write {
	return write{route: route, body: encode(body), apply: func(before []document) ([]document, outcome) {
		return changed(before, nil, puts), success(object{"added": len(puts)})
	}}
}

func (s step) put() {
	d := generate(s, generator.document)
	s.write(adding("POST documents", d, d))
}

func (s step) batch() {
	documents := generate(s, generator.documents)
	s.write(adding("POST documents/batch", documents, documents...))
}

// load fills the tenant until its index uses the strategies for many rows.
func (s step) load() {
	g := s.seeded()
	g.stored = nil // or most of the documents would replace others
	documents := times(max(1, []int{1, 300, 300, 300}[s.intN(4)]-len(s.documents)), g.document)
	s.commit(adding("POST documents/batch", documents, documents...))
}

// A target is the documents that a write applies to.
type target struct {
	selection
	All bool `json:"all,omitzero"`
}

func (t target) isValid() bool { return t.All == (t.IDs == nil && hasNoCondition(t.filter())) }

// target is mostly narrow, or tenants would seldom stay large.
func (g generator) target() target {
	t := target{selection: g.selection()}
	if t.IDs == nil && len(t.of(g.stored)) > 60 && g.intN(4) > 0 {
		t.IDs = g.ids()
	}
	t.All = !t.isValid() != (g.intN(12) == 1)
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

func (s step) deleteSelected() { s.deleteTarget(generate(s, generator.target)) }

// deleteMost takes the index back to its strategies for few rows.
func (s step) deleteMost() {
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
	t, puts := generate(s, generator.target), generate(s, generator.documents)
	if toDelete := t.of(s.documents); len(toDelete) > 0 {
		puts[0].ID = toDelete[0].ID
	}
	body := object{"put": puts, "delete": t}
	s.writeTo(t, "POST documents/write", body, func(before, selected []document) ([]document, object) {
		return changed(before, selected, puts), object{"added": len(puts), "deleted": len(selected)}
	})
}

// replace puts documents on the condition that some exist. It may delete those, so that a retry finds them gone.
func (s step) replace() {
	required := generate(s, func(g generator) []string { return upTo(g, 2, g.id) })
	puts := generate(s, generator.documents)
	toDelete := selection{IDs: required[:s.intN(len(required)+1)]}
	body := encode(object{"require_ids": required, "delete": toDelete, "put": puts})
	s.write(write{route: "POST documents/write", body: body, apply: func(before []document) ([]document, outcome) {
		if !every(required, func(id string) bool { _, found := find(before, id); return found }) {
			return before, missing
		}
		deleted := toDelete.of(before)
		return changed(before, deleted, puts), success(object{"added": len(puts), "deleted": len(deleted)})
	}})
}

func (s step) patch() {
	type request struct {
		target
		Set   metadata `json:"set"`
		Unset []string `json:"unset"`
	}
	p := generate(s, func(g generator) request {
		boosts := metadata{newMember(timeKey, raw(g.moment())), newMember(numberKey, raw(g.importance()))}
		return request{g.target(), append(g.metadata(g.intN(3)), pick(g, nil, nil, boosts)...), upTo(g, 2, g.key)}
	})
	s.writeTo(p.target, "POST documents/patch", p, func(before, selected []document) ([]document, object) {
		for i := range selected {
			selected[i].Metadata = selected[i].Metadata.patched(p.Set, p.Unset)
		}
		return changed(before, nil, selected), object{"patched": len(selected)}
	})
}

// touch often sets the key by which recalls weigh age. It takes no Idempotency-Key, and makes no store.
func (s step) touch() {
	type request struct {
		selection
		Set metadata `json:"set"`
	}
	r := generate(s, func(g generator) request {
		set := newMember(pick(g, timeKey, timeKey, g.key()), raw(pick(g, g.moment(), g.moment(), g.scalar())))
		return request{selection{IDs: g.ids(), Filter: pick(g, "", "", g.selection().Filter)}, metadata{set}}
	})
	want := invalid
	if set := r.Set[0]; set.rank.class == timestamp {
		touched := slices.DeleteFunc(r.of(s.documents), func(d document) bool {
			return d.Metadata.get(set.key).rank.class != timestamp
		})
		for i := range touched {
			touched[i].Metadata = touched[i].Metadata.patched(r.Set, nil)
		}
		s.documents = changed(s.documents, nil, touched)
		want = success(object{"touched": len(touched)})
	}
	s.assertEqual("outcome", s.outcome("POST documents/touch", encode(r), ""), want)
}

func (s step) deleteByPath() { s.write(deletion(generate(s, generator.id))) }

func deletion(id string) write {
	return write{route: "DELETE documents/" + url.PathEscape(id), apply: func(before []document) ([]document, outcome) {
		if i, found := find(before, id); found {
			return slices.Delete(slices.Clone(before), i, i+1), success(object{"deleted": true})
		}
		return before, notFound
	}}
}

func (s step) deleteTenant() {
	s.checkAllDocuments()
	got, want := s.outcome("DELETE admin/tenants/"+s.name, "", ""), success(object{"deleted": true})
	// Reads make no store. A write that left nothing may have made one or not.
	if !s.hadWrite || (len(s.documents)+len(s.idempotency) == 0 && got == notFound) {
		want = notFound
	}
	s.assertEqual("outcome", got, want)
	s.content = noContent()
}
