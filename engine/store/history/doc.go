// Package history keeps a store's runs and the earlier states of its records, in the store's journal. A back end
// calls a Recorder in each commit. A View lists runs and plans reverts.
//
// # Terms
//
// A write is one batch, or one piece of a large batch. Its seq is its time in Unix nanoseconds, raised if need be
// to follow the write before it. So the order of the keys is that of both commits and times.
//
// A lineage is one record through all its changes, even if it is removed and comes back under another number. It is
// named by the number that the record had when the journal first saw it. An explicit delete ends it.
//
// A state is what a lineage held at one time: absent, first, or the seq of the write that made it. A revert gives
// a record the state that it restores, so "changed later" just means that the present state is not the expected one.
//
// A trace says what state a lineage is in. A record gets one only when it is changed, removed or merged into. With no
// trace, a live record is in its first state, and any other has been erased. So a plain add writes nothing for each
// record, and a delete of records with no trace has nothing to erase.
//
// # Keys
//
// Numbers are 8 bytes, big-endian. A run id, a user's digest and a record's key appear only as 16 bytes of SHA-256.
//
//	x                         the head: counters. It follows the newest write, to share its page.
//	w seq                     a write: its API key and run, and the lineages that it took from one state to another
//	r run x                   a run: its label and counts
//	r run w highest seq       one of the run's writes, with the numbers that it added with no trace
//	r run m lineage           a mark: how the run has counted a lineage that has a trace
//	l started                 the run that began with that write
//	u user started            the same, for one user's runs
//	k key                     a trace
//	n number                  the key of the trace with that lineage, or with that present number
//	s lineage state           a kept state: its id and metadata
//	o owner lineage state     the same state, found from its end user
//	b superseded lineage      its text and vector, in order of age
//	e lineage merge role      a link: the lineage was a source or a target of the merge that began with that write
//	g merge role lineage      the same link, found from the merge
//
// # Invariants
//
//   - Only kept states hold a record's id, text or metadata. Only a run's own entry holds its label.
//   - A state is never both live and kept.
//   - Writes are dropped oldest first. Each takes with it the states that it superseded, and the traces, marks and
//     run of which it was the last write. A trace takes its links. So with no writes, only the head is left.
//   - The head's Bytes is the size of all the other entries.
//
// # Erasure
//
// To erase a lineage's history is to drop its kept states, and those of all that was merged into it. Its text may
// also have gone the other way, into records that it was merged into. They lose the states that date from that merge
// or later, and if their live state is one of those, it is not kept when it is next superseded.
package history
