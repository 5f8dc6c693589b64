package commands

import (
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// ImportResult is what a tenant holds after an import, a restore or an undo.
type ImportResult struct {
	Store   string `json:"store"`
	Records int64  `json:"records"`
	Bytes   int64  `json:"bytes"`
	// Replaced is nil if the tenant held nothing before.
	Replaced *ReplacedStore `json:"replaced,omitzero"`
	// Backup is the id of the backup, after a restore.
	Backup string `json:"backup,omitzero"`
}

// ReplacedStore is wire.ReplacedStore with names in camel case, as in all JSON that commands print.
type ReplacedStore struct {
	Store      string    `json:"store"`
	Records    int64     `json:"records"`
	Bytes      int64     `json:"bytes"`
	ReplacedAt time.Time `json:"replacedAt"`
	ExpiresAt  time.Time `json:"expiresAt"`
}

func newImportResult(imported wire.Imported) ImportResult {
	return ImportResult{
		Store:    imported.Store,
		Records:  imported.Records,
		Bytes:    imported.Bytes,
		Replaced: (*ReplacedStore)(imported.Replaced),
	}
}

// inPlaceOf ends an event's message with what the tenant held before.
func (r ImportResult) inPlaceOf() string {
	if r.Replaced == nil {
		return ""
	}
	return " in place of " + terminal.FormatCount(r.Replaced.Records)
}

// Print writes the result, and then how to undo it. The verb goes between the count and the tenant's name.
func (r ImportResult) Print(streams *terminal.Streams, tenant *Tenant, verb string) error {
	if old := r.Replaced; old != nil {
		defer streams.Logf("What it held before (%s) is kept until %s. To get that back: %s %s",
			terminal.FormatRecords(old.Records), terminal.FormatTime(old.ExpiresAt),
			tenant.CommandLine("undo"), old.Store)
	}
	if streams.IsJSON() {
		return streams.PrintJSON(r)
	}
	return streams.Printf("%s %s %s", terminal.FormatRecords(r.Records), verb, tenant.Name)
}
