package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/retention"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

const longAgo = "2020-01-01T00:00:00"

// A historyStep is one action on a tenant of a few documents, which so are changed again and again.
type historyStep struct {
	step
	*historyModel
}

func TestHistoryAgreesWithModel(t *testing.T) {
	t.Parallel()
	checkHistory(t, embedded)
}

func TestTheHistoryOfTwoReplicasAgreesWithModel(t *testing.T) {
	t.Parallel()
	url := postgrestest.URL(t)
	checkHistory(t, func(*rapid.T) []opener { return twoOnPostgres(url, postgrestest.Schema(t)) })
}

func checkHistory(t *testing.T, newStorage func(*rapid.T) []opener) {
	reached := coverage{}
	rapid.Check(t, func(t *rapid.T) {
		r := &run{server: newServer(t, newStorage(t)), reached: reached}
		m := &historyModel{byID: map[string]*lineage{}, userOf: map[string]string{}, keepsHistory: true}
		actions := map[string]func(*rapid.T){}
		for name, actionsOfKind := range map[string][]func(historyStep){
			"merge":  {historyStep.save},
			"save":   {historyStep.save},
			"revert": {historyStep.revert},
			"look":   {historyStep.showRun, historyStep.showRun, historyStep.revert, historyStep.use},
			"erase": {
				historyStep.replace, historyStep.deleteOne, historyStep.forget, historyStep.expire,
				historyStep.setHistory, historyStep.restart, historyStep.save, historyStep.revert,
			},
		} {
			actions[name] = func(t *rapid.T) {
				s := historyStep{step{t, r, &tenantModel{name: "acme"}}, m}
				actionsOfKind[s.intN(len(actionsOfKind))](s)
				s.checkDocuments()
				s.checkKept()
			}
		}
		t.Repeat(actions)
	})
	for _, part := range []string{
		"added", "changed", "removed", "changed_later", "not_kept", "forced", "since", "a revert's revert", "expired",
	} {
		if reached[part] < 5 {
			t.Errorf("%d steps reached this part, want at least 5: %s", reached[part], part)
		}
	}
}

func (s historyStep) anyID() string   { return fmt.Sprint("d", s.intN(12)) }
func (s historyStep) anyUser() string { return []string{"", "", "", "ann", "bo"}[s.intN(5)] }

// newState returns it with the document that holds it.
func (s historyStep) newState(id string) (*state, object) {
	made := &state{text: fmt.Sprintf("text %d of %s.", s.requests, id), user: s.anyUser(), isMemory: s.intN(4) > 0}
	metadata := object{"memory": made.isMemory, "used": time.Now().UTC()}
	if made.user != "" {
		metadata[record.UserKey] = record.UserDigest(made.user)
	}
	return made, object{"id": id, "text": made.text, "metadata": metadata, "vector": []int{1, 2, s.requests}}
}

// sendWrite picks its run: none, a new one, or one of the last few, so that runs interleave.
func (s historyStep) sendWrite(body object, headers ...string) *pastWrite {
	w, user := &pastWrite{sent: time.Now()}, s.anyUser()
	switch choice := s.intN(6); {
	case choice < 2 && len(s.runs) > choice:
		w.run = s.runs[len(s.runs)-1-choice]
	case choice < 5:
		w.run = fmt.Sprint("run-", s.requests)
	}
	if known, exists := s.userOf[w.run]; exists {
		user = known
	}
	if w.run != "" {
		headers = append(headers, "Warm-Run", w.run)
		if user != "" {
			headers = append(headers, "Warm-Run-User", user)
		}
	}
	s.call("POST documents/write", body, &object{}, headers...)
	s.record(w, user)
	return w
}

// save adds, rewrites and removes as a crew's consolidation does.
func (s historyStep) save() {
	puts, documents := map[string]*state{}, []object{}
	for range 1 + s.intN(2) {
		if id := s.anyID(); puts[id] == nil {
			made, document := s.newState(id)
			puts[id], documents = made, append(documents, document)
			s.lineageOf(id).isUnused = false
		}
	}
	body, removed := object{"put": documents}, []*lineage{}
	if l := s.byID[s.anyID()]; l != nil && l.current != nil && puts[l.id] == nil && s.intN(2) == 0 {
		body["delete"], removed = object{"document_ids": []string{l.id}}, append(removed, l)
	}
	s.merge(s.sendWrite(body, "Warm-History", "keep"), removed, puts)
}

func (s historyStep) replace() {
	id := s.anyID()
	made, document := s.newState(id)
	s.overwrite(s.sendWrite(object{"put": []object{document}}), id, made)
	s.byID[id].isUnused = false
}

func (s historyStep) deleteOne() {
	id := s.anyID()
	s.call("POST documents/delete", object{"document_ids": []string{id}}, &object{})
	s.delete(id)
}

func (s historyStep) forget() {
	user := []string{"ann", "bo"}[s.intN(2)]
	if s.intN(2) == 0 {
		filter := object{record.UserKey: record.UserDigest(user)}
		s.call("POST documents/delete", object{"filter": filter}, &object{})
		s.deleteUser(user)
		return
	}
	var got, want struct{ Documents, Runs int }
	s.call("POST users/forget", object{"user": user}, &got)
	want.Documents = countOf(s.live(), func(l *lineage) bool { return l.current.user == user })
	want.Runs = countOf(s.runs, func(run string) bool { return s.userOf[run] == user })
	s.assertEqual("forgotten", got, want)
	s.deleteUser(user)
	s.runs = slices.DeleteFunc(s.runs, func(run string) bool { return s.userOf[run] == user })
}

// use is a touch, which makes no history.
func (s historyStep) use() {
	if live := s.live(); len(live) > 0 {
		s.setUnused(live[s.intN(len(live))], s.intN(3) > 0)
	}
}

func (s historyStep) setUnused(l *lineage, isUnused bool) {
	used := time.Now().UTC().Format(time.RFC3339)
	if l.isUnused = isUnused; isUnused {
		used = longAgo
	}
	s.call("POST documents/touch", object{"document_ids": []string{l.id}, "set": object{"used": used}}, &object{})
}

// sweep applies a rule once, beside the tenant's setting for history.
func (s historyStep) sweep(rule object) {
	load := func(rule object) {
		if !s.keepsHistory {
			rule["history"] = "0"
		}
		must(s.T, s.keys.Load([]byte(encode(object{"keys": []object{}, "retention": object{s.name: rule}}))))
	}
	load(rule)
	s.Log("sweep", rule)
	var ahead time.Duration
	sweeper := retention.NewSweeper(retention.Config{
		Keys: s.keys, Memory: 1 << 20, Log: quiet, Now: func() time.Time { return time.Now().Add(ahead) },
	})
	// A new sweeper puts off its first visit for a moment.
	for _, ahead = range []time.Duration{0, time.Second} {
		sweeper.Sweep(s.Context(), s.next().registry)
	}
	load(object{})
}

func (s historyStep) expire() {
	s.use()
	s.sweep(object{"unused_for": "30d", "time_key": "used", "filter": object{"memory": true}})
	for _, l := range s.live() {
		if l.isUnused && l.current.isMemory {
			s.delete(l.id)
			s.reached["expired"]++
		}
	}
}

func (s historyStep) setHistory() {
	s.keepsHistory = !s.keepsHistory || s.intN(2) == 0
	s.sweep(object{})
	if !s.keepsHistory {
		s.dropHistory()
	}
}

func (s historyStep) restart() {
	s.cleanup()
	r := s.next()
	r.close(s.T)
	r.open(s.T, s.keys)
}

// recentRun is empty if there is no run.
func (s historyStep) recentRun() string {
	if len(s.runs) == 0 {
		return ""
	}
	return s.runs[len(s.runs)-1-s.intN(min(6, len(s.runs)))]
}

func (s historyStep) revert() {
	run := s.recentRun()
	if run == "" {
		return
	}
	force, dryRun := s.intN(4) == 0, s.intN(6) == 0
	body, writes := object{"run": run, "force": force, "dry_run": dryRun}, s.writesOf(run)
	if s.intN(4) == 0 {
		writes = s.writes[len(s.writes)-1-s.intN(min(6, len(s.writes))):]
		body = object{"since": writes[0].sent, "force": force, "dry_run": dryRun}
		s.reached["since"]++
	} else if !strings.HasPrefix(run, "run-") {
		s.reached["a revert's revert"]++
	}
	var reply struct {
		counts
		Run     string
		Skipped []struct{ ID, Reason string } `json:"skipped_records"`
	}
	sent := time.Now()
	s.call("POST revert", body, &reply)
	skipped := map[string]string{}
	for _, each := range reply.Skipped {
		skipped[each.ID] = each.Reason
	}
	steps, wantSkipped := planRevert(writes, force)
	s.checkSkipped(skipped, wantSkipped)
	var want counts
	for _, step := range steps {
		want.add(step.before, step.after)
	}
	s.assertEqual("counts", reply.counts, want)
	s.assertEqual("has a run", reply.Run != "", len(steps) > 0 && !dryRun)
	if reply.Run == "" {
		return
	}
	w := &pastWrite{run: reply.Run, sent: sent}
	for _, step := range steps {
		s.revise(w, step.lineage, step.after)
		if step.after != nil {
			s.setUnused(step.lineage, false)
		}
	}
	s.record(w, "")
	s.reached["added"] += want.Added
	s.reached["changed"] += want.Changed
	s.reached["removed"] += want.Removed
	if force {
		s.reached["forced"]++
	}
}

// checkSkipped allows for a skipped document that has no id, because nothing of it is kept.
func (s historyStep) checkSkipped(got, want map[string]string) {
	_, hasNameless := got[""]
	delete(got, "")
	maps.DeleteFunc(want, func(id, reason string) bool {
		s.reached[reason]++
		return hasNameless && got[id] == "" && s.byID[id].current == nil
	})
	s.assertEqual("skipped", got, want)
}

// showRun checks the list of runs, and one run's counts and changes.
func (s historyStep) showRun() {
	var listed struct{ Runs []struct{ ID string } }
	s.call("GET runs?limit=1000", nil, &listed)
	var ids []string
	for _, run := range slices.Backward(listed.Runs) {
		ids = append(ids, run.ID)
	}
	s.assertEqual("runs", fmt.Sprint(ids), fmt.Sprint(s.runs))
	run := s.recentRun()
	if run == "" {
		return
	}
	type shown struct{ Text string }
	var reply struct {
		Run     counts
		Changes []struct{ Before, After *shown }
	}
	s.call("GET runs/"+run+"?limit=1000", nil, &reply)
	texts := map[shown]bool{}
	for _, change := range reply.Changes {
		for _, side := range []*shown{change.Before, change.After} {
			if side != nil {
				texts[*side] = true
			}
		}
	}
	var want counts
	for _, c := range netChanges(s.writesOf(run)) {
		want.add(c.before, c.after)
	}
	if !slices.ContainsFunc(netChanges(s.writesOf(run)), func(c netChange) bool { return c.isInterrupted }) {
		s.assertEqual("counts of "+run, reply.Run, want)
	}
	others := maps.Clone(texts)
	for _, w := range s.writesOf(run) {
		for _, r := range w.revisions {
			for _, side := range []*state{r.before, r.after} {
				if side == nil {
					continue
				}
				delete(others, shown{side.text})
				s.assertEqual("is shown: "+side.text, texts[shown{side.text}], side == r.current || side.fate == kept)
			}
		}
	}
	s.assertEqual("texts of other runs", others, map[shown]bool{})
}

func (s historyStep) checkDocuments() {
	var page struct{ Documents []struct{ ID, Text string } }
	s.call("POST documents/list", object{"include": []string{"text"}}, &page)
	got, want := map[string]string{}, map[string]string{}
	for _, d := range page.Documents {
		got[d.ID] = d.Text
	}
	for _, l := range s.live() {
		want[l.id] = l.current.text
	}
	s.assertEqual("documents", got, want)
}

// checkKept looks for each earlier state in an export, which has all the history.
func (s historyStep) checkKept() {
	file := s.send("GET export", "", "").Body.String()
	for _, l := range s.lineages {
		for _, earlier := range l.states {
			switch isThere := strings.Contains(file, earlier.text); {
			case earlier == l.current:
			case earlier.fate != either:
				s.assertEqual("is kept: "+earlier.text, isThere, earlier.fate == kept)
			case isThere:
				earlier.fate = kept
			default:
				earlier.fate = erased
			}
		}
	}
}
