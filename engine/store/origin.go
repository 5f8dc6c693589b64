package store

import (
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

// DefaultHistory is how long a store keeps what a write has superseded, unless the tenant has another setting.
const DefaultHistory = 7 * 24 * time.Hour

// Origin says who makes a write, and what becomes of the records that it replaces or deletes.
type Origin struct {
	Time time.Time
	// KeyID is that of the API key.
	KeyID string
	// Run is zero if the write belongs to no run.
	Run     RunLabel
	History HistoryMode
}

// RunLabel is what a client says of a run. The run keeps the label of its first write.
type RunLabel struct {
	ID, Name string
	// User is for display, and UserDigest says who that is. A run with no user has no digest.
	User, UserDigest string
}

// HistoryMode says how a write can be reverted.
type HistoryMode uint8

// The modes of a write.
const (
	// EraseOld erases what the write replaces or deletes, with its history. A revert can remove what the write adds.
	EraseOld HistoryMode = iota
	// KeepOld keeps what the write replaces or deletes as history. What it deletes counts as merged into what it puts.
	KeepOld
	// SkipRevert is EraseOld for a write that reverts pass over, such as one that copies from a source.
	SkipRevert
)

// Revert is what a batch that takes back other writes must record, and what it depends on.
type Revert struct {
	// Run or Since says which writes those are.
	Run   string
	Since time.Time
	// Steps has each key of the batch.
	Steps map[record.Key]RevertStep
}

// RevertStep takes a record from one state to an earlier one. Only package history knows what the numbers mean.
type RevertStep struct{ Lineage, From, To int64 }
