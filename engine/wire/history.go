package wire

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Headers that describe a write. They are not in its body, so that a server without history ignores them.
// The values of RunNameHeader, RunUserHeader and CallerHeader are percent-encoded UTF-8.
const (
	// RunHeader is the run's id: 1 to 128 visible ASCII characters.
	RunHeader     = "Warm-Run"
	RunNameHeader = "Warm-Run-Name"
	RunUserHeader = "Warm-Run-User"
	// RunUserDigestHeader says who the user is, if RunUserHeader could not hold the exact name.
	RunUserDigestHeader = "Warm-Run-User-Digest"
	// HistoryHeader is HistoryKeep or HistorySkip. Without it, a write erases what it replaces or deletes.
	HistoryHeader = "Warm-History"
	// CallerHeader is who the client says it acts for. It goes in audit lines, and is not checked.
	CallerHeader = "Warm-Caller"
)

// The values of HistoryHeader.
const (
	HistoryKeep = "keep"
	HistorySkip = "skip"
)

// CodeRunNotFound is the error for a run that a tenant does not have. A server without history says not_found.
const CodeRunNotFound = "run_not_found"

// MaxLabelBytes bounds a run's name, its user and a caller, once they are decoded.
const MaxLabelBytes = 1024

// Run is the writes that had one id. Its counts are of records.
type Run struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// User is nil if the run has none.
	User    *string   `json:"user"`
	Key     string    `json:"key"`
	Started time.Time `json:"started"`
	// LastWrite is the time of its latest write.
	LastWrite time.Time `json:"last_write"`
	Added     int64     `json:"added"`
	Changed   int64     `json:"changed"`
	Removed   int64     `json:"removed"`
	// Reverts is set if the run is a revert.
	Reverts *RevertTarget `json:"reverts,omitzero"`
}

// Runs is one page of runs, newest first. Next, unless it is empty, is the cursor of the next page.
type Runs struct {
	Runs []Run  `json:"runs"`
	Next string `json:"next,omitzero"`
}

// RunChanges is a run, and one page of its changes in the order in which it made them.
type RunChanges struct {
	Run     Run            `json:"run"`
	Changes []RecordChange `json:"changes"`
	Next    string         `json:"next,omitzero"`
}

// The values of RecordChange.Action.
const (
	ActionAdded   = "added"
	ActionChanged = "changed"
	ActionRemoved = "removed"
)

// The kinds of record.
const (
	KindDocument = "document"
	KindNote     = "note"
)

// RecordChange is what one write did to one record.
type RecordChange struct {
	Kind   string    `json:"kind"`
	ID     string    `json:"id"`
	Action string    `json:"action"`
	Time   time.Time `json:"time"`
	Key    string    `json:"key"`
	// Before and After are nil where the record did not exist, or that state of it is no longer kept.
	Before *RecordState `json:"before"`
	After  *RecordState `json:"after"`
}

// RecordState is a record at one time, without its vector.
type RecordState struct {
	Text     string         `json:"text"`
	Metadata jsontext.Value `json:"metadata"`
}

// RevertTarget has one of its fields.
type RevertTarget struct {
	Run   string     `json:"run,omitzero"`
	Since *time.Time `json:"since,omitzero"`
}

// Revert asks for a run, or for every write since a time, to be taken back.
type Revert struct {
	RevertTarget
	// Force also takes back the records that other writes have changed since.
	Force  bool `json:"force,omitzero"`
	DryRun bool `json:"dry_run,omitzero"`
}

// Reverted is the reply to a Revert. Added, Changed and Removed count what the revert itself does.
type Reverted struct {
	// Run is the revert's own. It is empty in a dry run, and if nothing changed.
	Run     string `json:"run,omitzero"`
	Added   int64  `json:"added"`
	Changed int64  `json:"changed"`
	Removed int64  `json:"removed"`
	// Skipped counts the records that are left as they are, and SkippedRecords lists the first MaxPage.
	Skipped        int64           `json:"skipped"`
	SkippedRecords []SkippedRecord `json:"skipped_records"`
	// Revertible is false if the tenant keeps no history, or has no room for all that this revert supersedes.
	Revertible bool `json:"revertible"`
	DryRun     bool `json:"dry_run,omitzero"`
}

// The values of SkippedRecord.Reason.
const (
	// SkippedChanged means that a later write has changed or removed the record. Force overrides that.
	SkippedChanged = "changed_later"
	// SkippedNotKept means that the record's earlier state was erased, or has expired.
	SkippedNotKept = "not_kept"
)

// SkippedRecord is one that a revert leaves.
type SkippedRecord struct {
	Kind   string `json:"kind"`
	ID     string `json:"id"`
	Reason string `json:"reason"`
	// Run is the one that last changed the record, if that is known.
	Run string `json:"run,omitzero"`
}

// ForgetUser asks for all that a tenant holds of an end user to be erased.
type ForgetUser struct {
	User *string `json:"user"`
	// UserDigest says who the user is, if JSON cannot hold the exact name.
	UserDigest string `json:"user_digest,omitzero"`
	DryRun     bool   `json:"dry_run,omitzero"`
}

// Forgotten is the reply to a ForgetUser.
type Forgotten struct {
	Documents int64 `json:"documents"`
	Notes     int64 `json:"notes"`
	// History counts earlier states of records.
	History int64 `json:"history"`
	Runs    int64 `json:"runs"`
	// InReplaced counts the user's records in replaced stores.
	InReplaced int64 `json:"in_replaced"`
	// Unreadable names the replaced stores that are damaged or of a newer format. They may hold more.
	Unreadable []string `json:"unreadable,omitempty"`
	DryRun     bool     `json:"dry_run,omitzero"`
}
