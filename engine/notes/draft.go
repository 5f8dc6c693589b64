package notes

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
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
