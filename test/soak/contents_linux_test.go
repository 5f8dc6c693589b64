//go:build privileged

package soak

import (
	"context"
	"errors"
	"io"
	"time"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// readAll lists a tenant's documents and its notes, which fit in one page.
func readAll(ctx context.Context, c client) (stored map[string]fingerprint, isRead bool) {
	stored = map[string]fingerprint{}
	request := object{"include": []string{"text", "vector"}, "vector_encoding": "base64", "limit": 200}
	for {
		var page wire.Page
		if !c.do(ctx, call{route: "POST /api/v1/documents/list", body: request, reply: &page}) {
			return nil, false
		}
		for _, each := range page.Documents {
			stored[each.ID] = documentFingerprint(each.ID, *each.Text, each.Metadata, each.Vector)
		}
		if page.NextCursor == nil {
			break
		}
		request["after"] = *page.NextCursor
	}
	var page wire.NotePage
	isRead = c.do(ctx, call{route: "GET /api/v1/notes", reply: &page})
	for _, note := range page.Notes {
		stored[noteKey(note.ID)] = noteFingerprint(note.ID, note.Text)
	}
	return stored, isRead
}

// readExport spreads its reading over some time, and returns the sum of the records.
func readExport(ctx context.Context, c client, over time.Duration) (sum fingerprint, err error) {
	ctx, cancel := context.WithTimeout(ctx, over+recoveryBound)
	defer cancel()
	body, err := c.open(ctx, call{route: "GET /api/v1/export"})
	if err != nil {
		return 0, err
	}
	defer body.Close()
	file, err := archive.NewReader(body)
	if err != nil {
		return 0, err
	}
	step := over / time.Duration(max(1, file.Header.Records))
	for due := time.Now(); ; due = due.Add(step) {
		time.Sleep(time.Until(due))
		switch next, err := file.NextRecord(); {
		case errors.Is(err, io.EOF):
			return sum, nil
		case err != nil:
			return 0, err
		case next.Kind == record.Note:
			sum += noteFingerprint(next.Number, next.Text)
		default:
			sum += documentFingerprint(next.ID, next.Text, next.Metadata, next.Vector)
		}
	}
}
