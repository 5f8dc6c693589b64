package notes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/record"
)

// Limits on a note, besides record.MaxNoteTextBytes. Together, and with every byte escaped, they
// fit in record.MaxMetadataBytes.
const (
	MaxProjectBytes  = 1 << 10
	MaxTitleBytes    = 4 << 10
	MaxMetadataBytes = 32 << 10
	maxSourceBytes   = 256
)

// Draft is a note to save.
type Draft struct {
	Project, Title, Text string
	// Metadata is a compact JSON object, or nil. Its sourceFingerprint and platformSource identify the note.
	Metadata []byte
}

// Outcome says whether a save added a note, and if not, why.
type Outcome int

// The outcomes of a save.
const (
	Added Outcome = iota
	SameFingerprint
	SameContent
)

// SaveResult describes a note that is durable.
type SaveResult struct {
	ID      int64
	Outcome Outcome
	// Title is the draft's, or else made from its text.
	Title string
}

// Save stores a note, unless the same one is there already: that one stays as it is.
func (s Service) Save(ctx context.Context, draft Draft) (SaveResult, error) {
	draft.Title, draft.Text = strings.TrimSpace(draft.Title), strings.TrimSpace(draft.Text)
	if err := draft.validate(); err != nil {
		return SaveResult{}, err
	}
	source, fingerprint := draft.provenance()
	if err := within("metadata.platformSource", len(source), maxSourceBytes); err != nil {
		return SaveResult{}, err
	}
	details, err := json.Marshal(record.NoteDetails{
		Project: draft.Project, Title: draft.Title, Source: source,
		SavedAt: time.Now().UnixMilli(), Metadata: draft.Metadata,
	})
	if err != nil {
		return SaveResult{}, err
	}
	result := SaveResult{Outcome: SameFingerprint, Title: titleOf(draft.Title, draft.Text)}
	id := identity("fingerprint", draft.Project, source, fingerprint)
	if fingerprint == "" {
		result.Outcome = SameContent
		id = identity("content", draft.Project, result.Title, draft.Text)
	}
	note := record.Record{Key: record.Key{Kind: record.Note, ID: id}, Text: draft.Text, Metadata: details}
	var isNew bool
	result.ID, isNew, err = s.Tenant.InsertNote(ctx, note, s.Quota)
	if isNew {
		result.Outcome = Added
	}
	return result, err
}

func (d Draft) validate() error {
	switch {
	case IsBlank(d.Text):
		return record.Invalidf("text is required, and must not be blank")
	case IsBlank(d.Project):
		return record.Invalidf("project is required, and must not be blank")
	}
	return cmp.Or(
		within("text", len(d.Text), record.MaxNoteTextBytes), within("title", len(d.Title), MaxTitleBytes),
		within("project", len(d.Project), MaxProjectBytes), within("metadata", len(d.Metadata), MaxMetadataBytes))
}

func within(field string, bytes, limit int) error {
	if bytes > limit {
		return record.Invalidf("%s has %d bytes; the limit is %d", field, bytes, limit)
	}
	return nil
}

// IsBlank reports whether nothing of a text can be seen.
func IsBlank(text string) bool {
	isVisible := func(r rune) bool { return !unicode.In(r, unicode.White_Space, unicode.Cc, unicode.Cf) }
	return !strings.ContainsFunc(text, isVisible)
}

// provenance takes only strings: the metadata is free-form, so a missing value, or one of another type, is no error.
func (d Draft) provenance() (source, fingerprint string) {
	var members struct {
		Source      jsontext.Value `json:"platformSource"`
		Fingerprint jsontext.Value `json:"sourceFingerprint"`
	}
	_ = json.Unmarshal(d.Metadata, &members)
	_ = json.Unmarshal(members.Source, &source)
	_ = json.Unmarshal(members.Fingerprint, &fingerprint)
	return Source(source), fingerprint
}

// Source returns the form in which Claude-Mem compares a platform's name. It is part of the stored format.
func Source(name string) string {
	source := strings.Join(strings.Fields(strings.ToLower(name)), "-")
	for _, family := range []string{"codex", "cursor", "claude"} {
		if strings.Contains(source, family) {
			return family
		}
	}
	return cmp.Or(source, "claude")
}

// identity is part of the stored format: with another hash, old notes would no longer be repeats.
func identity(parts ...string) string {
	digest := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(digest, "%d:%s", len(part), part)
	}
	return base64.RawURLEncoding.EncodeToString(digest.Sum(nil))
}

func titleOf(given, text string) string {
	if given != "" {
		return given
	}
	if start := fmt.Sprintf("%.60s", text); start != text {
		return start + "..."
	}
	return text
}
