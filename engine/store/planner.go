package store

import (
	"slices"

	"crewmemory.dev/warm-operator/engine/record"
)

// Totals are the counters that a store keeps beside its records.
type Totals struct {
	Usage
	Version Version
	// LastNumber is the highest record number that the store has given.
	LastNumber int64
}

// Row is what a Planner needs to know about the stored record that has a key. It is zero if there is none.
type Row struct {
	Number int64
	// Size is the record's Size, of which MetadataBytes are its metadata.
	Size, MetadataBytes int64
	// Live is false for a record that is deleted, but that the back end has yet to erase.
	Live bool
}

// Plan is what a back end must write for a batch, in the order of these fields.
type Plan struct {
	// Deletes holds record numbers, and DeletedKeys the key of each.
	Deletes     []int64
	DeletedKeys []record.Key
	// Puts holds the batch's Puts, and then those of its Inserts whose key was absent.
	Puts    []PlannedPut
	Patches []PlannedPatch
	// ErasesVector means that a vector is deleted or replaced, so the store's Cache must be dropped.
	ErasesVector bool
	// SkipsNumbers means that the store's last number rises, even if no record changes.
	SkipsNumbers bool
	// Totals and Result hold once this plan, and those of the batch's earlier parts, are written.
	Totals Totals
	Result Result
}

// PlannedPut is a record to write, with its Number set.
type PlannedPut struct {
	record.Record
	// OldSize is the Size of the row that had the key, live or not. It is 0 if there was none.
	OldSize int64
	// Replaces means that a live record had the key.
	Replaces bool
}

// PlannedPatch is new metadata for the record with this number.
type PlannedPatch struct {
	Key      record.Key
	Number   int64
	Metadata []byte
	// Size is the record's Size with the new metadata.
	Size int64
}

// IsEmpty reports whether the plan changes nothing.
func (p *Plan) IsEmpty() bool {
	return len(p.Deletes)+len(p.Puts)+len(p.Patches) == 0 && !p.SkipsNumbers
}

// Planner decides what one batch does to a store: which rows change, which numbers new records get, the store's
// new totals, whether the quota allows it, and the Result. It does no I/O.
//
// A back end locks the store, reads the Row of each of the batch's Keys, calls Plan, and writes what that returns.
// It may do so for the whole batch, or for each of its Parts in turn.
type Planner struct {
	before  Usage
	version Version
	totals  Totals
	result  Result
}

// NewPlanner plans one batch on a store with these totals. If the batch changes a record, the store takes version.
func NewPlanner(totals Totals, version Version) *Planner {
	return &Planner{before: totals.Usage, version: version, totals: totals}
}

// Plan plans a batch or its next part. It returns record.ErrQuota if the batch must be refused.
// It updates rows as it goes, which is how a key that is repeated sees its earlier changes.
func (p *Planner) Plan(batch Batch, rows map[record.Key]Row) (Plan, error) {
	var plan Plan
	plan.Puts = slices.Grow(plan.Puts, len(batch.Puts))
	plan.Patches = slices.Grow(plan.Patches, len(batch.Patches))
	for _, key := range batch.Deletes {
		p.delete(&plan, rows, key)
	}
	for _, r := range batch.Puts {
		r.Number = 0
		p.put(&plan, rows, r)
	}
	for _, r := range batch.Inserts {
		p.insert(&plan, rows, r)
	}
	for _, patch := range batch.Patches {
		p.patch(&plan, rows, patch)
	}
	if batch.SkipTo > 0 {
		p.result.SkippedFrom = p.totals.LastNumber
		plan.SkipsNumbers = batch.SkipTo > p.totals.LastNumber
		p.totals.LastNumber = max(p.totals.LastNumber, batch.SkipTo)
	}
	if err := batch.Quota.Check(p.before, p.totals.Usage); err != nil {
		return Plan{}, err
	}
	if !plan.IsEmpty() {
		p.totals.Version = p.version
	}
	p.result.Version = p.totals.Version
	plan.Totals = p.totals
	plan.Result = p.result
	return plan, nil
}

func (p *Planner) delete(plan *Plan, rows map[record.Key]Row, key record.Key) {
	row := rows[key]
	if !row.Live {
		return
	}
	p.remove(plan, key, row)
	row.Live = false
	rows[key] = row
	plan.Deletes = append(plan.Deletes, row.Number)
	plan.DeletedKeys = append(plan.DeletedKeys, key)
	p.result.Deleted++
}

func (p *Planner) put(plan *Plan, rows map[record.Key]Row, r record.Record) {
	old := rows[r.Key]
	if old.Live {
		p.remove(plan, r.Key, old)
		r.Number = old.Number
	} else if r.Number == 0 {
		r.Number = p.totals.LastNumber + 1
	}
	p.totals.LastNumber = max(p.totals.LastNumber, r.Number)
	p.totals.Records++
	p.totals.Bytes += r.Size()
	rows[r.Key] = Row{Number: r.Number, Size: r.Size(), MetadataBytes: int64(len(r.Metadata)), Live: true}
	plan.Puts = append(plan.Puts, PlannedPut{Record: r, OldSize: old.Size, Replaces: old.Live})
}

func (p *Planner) insert(plan *Plan, rows map[record.Key]Row, r record.Record) {
	if !rows[r.Key].Live {
		p.put(plan, rows, r)
		p.result.Inserted++
	}
	p.result.Numbers = append(p.result.Numbers, rows[r.Key].Number)
}

func (p *Planner) patch(plan *Plan, rows map[record.Key]Row, patch Patch) {
	row := rows[patch.Key]
	if !row.Live {
		return
	}
	growth := int64(len(patch.Metadata)) - row.MetadataBytes
	p.totals.Bytes += growth
	row.Size += growth
	row.MetadataBytes += growth
	rows[patch.Key] = row
	plan.Patches = append(plan.Patches,
		PlannedPatch{Key: patch.Key, Number: row.Number, Metadata: patch.Metadata, Size: row.Size})
	p.result.Patched++
}

// remove accounts for a live record that is deleted or replaced.
func (p *Planner) remove(plan *Plan, key record.Key, row Row) {
	p.totals.Records--
	p.totals.Bytes -= row.Size
	if key.Kind == record.Document {
		plan.ErasesVector = true
	}
}
