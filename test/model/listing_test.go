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
	Documents  []replyDocument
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

func (g generator) sorting() *sorting { return &sorting{g.key(), pick(g, "asc", "desc")} }

func (g generator) listing() listing {
	l := listing{selection: g.selection(), Include: []string{"text", "vector"}, Limit: pick(g, 1, 2, 5, 12)}
	if g.intN(4) > 0 {
		l.Sort = g.sorting()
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

// order checks the whole order of one key, where list checks only a few pages of it.
func (s step) order() {
	l := generate(s, func(g generator) listing { return listing{Sort: g.sorting(), Limit: 40} })
	var got, want []string
	for _, d := range l.of(s.documents) {
		want = append(want, d.ID)
	}
	for len(got) < maxDocuments {
		var listed page
		s.call("POST documents/list", l, &listed)
		got = append(got, listed.ids()...)
		if listed.NextCursor == "" {
			break
		}
		l.After = listed.NextCursor
	}
	s.assertEqual("order", got, want)
}

// list walks a few pages from the start or from anywhere, by cursor, by offset and by both.
func (s step) list() {
	l := generate(s, generator.listing)
	want := l.of(s.documents)
	at := s.intN(2) * s.intN(len(want)+2)
	l.Offset = at
	for range 4 {
		var got page
		s.call("POST documents/list", l, &got)
		end := min(at+l.Limit, len(want))
		s.assertEqual("page", got.Documents, asReply(want[min(at, end):end]...))
		s.assertEqual("count", got.Count, len(want))
		s.assertEqual("there is a next cursor", got.NextCursor != "", end < len(want))
		if got.NextCursor == "" {
			return
		}
		at, l.After, l.Offset = end, got.NextCursor, 0
		switch s.intN(8) {
		case 1, 2:
			l.After, l.Offset = "", at
		case 3:
			l.Offset = s.intN(len(want))
			at += l.Offset
		case 4: // A cursor outlives its document.
			s.commit(deletion(want[at-1].ID))
			want = slices.Delete(want, at-1, at)
			at--
		}
	}
}

// checkAllDocuments reads the whole tenant, by WARM's listing and then by id.
func (s step) checkAllDocuments() {
	s.checkIndex()
	got := []replyDocument{}
	for after := ""; len(got) < maxDocuments; {
		var listed, fetched page
		s.call("GET documents?after="+url.QueryEscape(after), nil, &listed)
		s.call("POST documents/fetch", object{"document_ids": listed.ids()}, &fetched)
		got = append(got, fetched.Documents...)
		if listed.NextCursor == "" {
			break
		}
		after = listed.NextCursor
	}
	s.assertEqual("documents", got, asReply(s.documents...))
}
