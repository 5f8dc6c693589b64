package model

import (
	"net/url"
	"slices"
)

type listing struct {
	selection
	Include []string `json:"include"`
	Sort    *sorting `json:"sort,omitzero"`
	After   string   `json:"after,omitzero"`
	Offset  int      `json:"offset,omitzero"`
	Limit   int      `json:"limit"`
}

type sorting struct {
	Key   string `json:"key"`
	Order string `json:"order"`
}

type page struct {
	Documents  []shown
	NextCursor string `json:"next_cursor"`
	Count      int
}

func (p page) ids() []string {
	ids := []string{}
	for _, d := range p.Documents {
		ids = append(ids, d.ID)
	}
	return ids
}

func (d dice) sorting() *sorting { return &sorting{d.key(), pick(d, "asc", "desc")} }

func (d dice) listing() listing {
	l := listing{selection: d.selection(), Include: []string{"text", "vector"}, Limit: pick(d, 1, 2, 5, 12)}
	if d.below(4) > 0 {
		l.Sort = d.sorting()
	}
	return l
}

func (l listing) of(documents []document) []document {
	documents = l.selection.of(documents)
	if l.Sort != nil {
		sortByKey(documents, l.Sort.Key, l.Sort.Order == "desc")
	}
	return documents
}

// order checks the whole order of one key, where list sees only a stretch of it.
func (s step) order() {
	l := roll(s, func(d dice) listing { return listing{Sort: d.sorting(), Limit: 40} })
	var got, want []string
	for _, d := range l.of(s.documents) {
		want = append(want, d.ID)
	}
	for more := true; more && len(got) < everything; more = l.After != "" {
		var listed page
		s.ask("POST documents/list", l, &listed)
		got, l.After = append(got, listed.ids()...), listed.NextCursor
	}
	s.agree("order", got, want)
}

// list walks a few pages from the start or from anywhere, by cursor, by offset and by both.
func (s step) list() {
	l := roll(s, dice.listing)
	want := l.of(s.documents)
	at := s.below(2) * s.below(len(want)+2)
	l.Offset = at
	for range 4 {
		var got page
		s.ask("POST documents/list", l, &got)
		end := min(at+l.Limit, len(want))
		s.agree("page", got.Documents, show(want[min(at, end):end]...))
		s.agree("count", got.Count, len(want))
		s.agree("there is a next cursor", got.NextCursor != "", end < len(want))
		if got.NextCursor == "" {
			return
		}
		at, l.After, l.Offset = end, got.NextCursor, 0
		switch s.below(8) {
		case 1, 2:
			l.After, l.Offset = "", at
		case 3:
			l.Offset = s.below(len(want))
			at += l.Offset
		case 4: // A cursor outlives its document.
			s.commit(deletion(want[at-1].ID))
			at, want = at-1, slices.Delete(want, at-1, at)
		}
	}
}

// audit reads the whole tenant, by WARM's listing and then by id.
func (s step) audit() {
	s.checkIndex()
	got := []shown{}
	for after, more := "", true; more && len(got) < everything; more = after != "" {
		var listed, fetched page
		s.ask("GET documents?after="+url.QueryEscape(after), nil, &listed)
		s.ask("POST documents/fetch", object{"document_ids": listed.ids()}, &fetched)
		got, after = append(got, fetched.Documents...), listed.NextCursor
	}
	s.agree("documents", got, show(s.documents...))
}
