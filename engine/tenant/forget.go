package tenant

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/wire"
)

// A forgetter finds all that a tenant holds of one end user. It reads the replaced stores and the notes first, since
// that can take long. With writes locked out, it then finds the documents, the history, and any newer notes.
type forgetter struct {
	request request
	options WriteOptions
	digest  string
	target  target

	replaced Copies
	// replacedRuns is the most runs of the user in one replaced store, which are often the tenant's own runs too.
	replacedRuns int64
	// notes has the numbers of the user's, among the notes up to lastNote.
	notes    []int64
	lastNote int64
	reply    wire.Forgotten
}

// ForgetUser erases, in one write, the documents, notes, history and runs of the user with a record.UserDigest.
// A dry run counts them.
func (w Writer) ForgetUser(
	ctx context.Context, digest string, isDryRun bool, options WriteOptions,
) (reply wire.Forgotten, isReplayed bool, err error) {
	owned, err := filter.Parse(ctx, fmt.Appendf(nil, `{%q:%q}`, record.UserKey, digest))
	if err != nil {
		return reply, false, err
	}
	// With an origin, this write could leave a new run of the user.
	options.Origin = nil
	f := &forgetter{request: w.request, options: options, digest: digest, target: target{
		documents: &Selection{Filter: owned, Yield: func() error { return fair.Yield(ctx) }},
		isNote:    func(note record.Record) bool { return namesUser(note, digest) },
	}}
	if isDryRun {
		err = w.request.use(ctx, func(o *Open) error {
			if _, err := f.findSlowParts(ctx, o); err != nil {
				return err
			}
			_, err := f.makeBatch(ctx, o)
			return err
		})
		f.reply.DryRun = true
		return f.reply, false, err
	}
	result, err := w.request.write(ctx, options, writePlan{
		findCopies:    func(o *Open) ([]record.Key, error) { return f.findSlowParts(ctx, o) },
		makeBatch:     func(o *Open) (store.Batch, error) { return f.makeBatch(ctx, o) },
		isConditional: true,
		makesNoStore:  true,
	})
	if err == nil && result.Replayed {
		err = json.Unmarshal(result.Reply, &reply)
		return reply, true, err
	}
	return f.reply, false, err
}

// findSlowParts returns the user's keys in the replaced stores.
func (f *forgetter) findSlowParts(ctx context.Context, o *Open) (keys []record.Key, err error) {
	if err := f.reserve(ctx, o); err != nil {
		return nil, err
	}
	if f.replaced, err = f.request.findReplaced(ctx, o, f.target); err != nil {
		return nil, err
	}
	f.replacedRuns = 0
	backend := f.request.resources.Backend
	_, err = backend.ReadReplacedJournals(ctx, f.request.id, func(journal store.JournalReader) error {
		runs, err := history.CountRuns(ctx, journal, f.digest)
		f.replacedRuns = max(f.replacedRuns, runs)
		return err
	})
	if err != nil {
		return nil, err
	}
	f.notes = nil
	f.lastNote = 0
	return f.replaced.keys, f.readNewNotes(ctx, o)
}

func (f *forgetter) reserve(ctx context.Context, o *Open) error {
	documents, bytes, err := f.request.measure(ctx, o, *f.target.documents)
	if err != nil {
		return err
	}
	// Counting what will be erased takes as much for each earlier state as a delete does for each record.
	kept, err := o.historyStats(ctx)
	if err != nil {
		return err
	}
	var notes int
	var stepBytes int64
	o.view.peek(func(x *index.Index) { notes = x.Notes().Len() })
	if notes > 0 {
		stepBytes = textCopies * noteStepBytes
	}
	return f.request.reserveForKeys(ctx, o, documents+notes+int(kept.KeptStates), bytes+stepBytes)
}

// noteStepBytes is how much of the notes is read at once.
const noteStepBytes = 256 << 10

// readNewNotes asks the store whose the notes after lastNote are, because the index does not have their metadata.
func (f *forgetter) readNewNotes(ctx context.Context, o *Open) error {
	chosen, err := chooseNotes(ctx, o, NoteListing{Order: OldestFirst, After: f.lastNote, Limit: math.MaxInt})
	if err != nil {
		return err
	}
	step := chosen
	for rest := chosen.refs; len(rest) > 0; rest = rest[len(step.refs):] {
		if err := fair.Yield(ctx); err != nil {
			return err
		}
		step.refs = withinSize(rest, noteStepBytes)
		notes, err := o.store.fetch(ctx, step.keys(), false)
		if err != nil {
			return err
		}
		for _, note := range notes {
			// A note that has been saved again since has a higher number, and is left for the next call.
			if note.Version > chosen.version {
				continue
			}
			f.lastNote = note.Number
			if f.target.isNote(note) {
				f.notes = append(f.notes, note.Number)
			}
		}
	}
	return nil
}

// withinSize returns the first of refs, and as many more as keep their records within bytes.
func withinSize(refs []index.Ref, bytes int64) []index.Ref {
	const perRecord = 256
	for i, ref := range refs {
		bytes -= perRecord + int64(ref.Size)
		if i > 0 && bytes < 0 {
			return refs[:i]
		}
	}
	return refs
}

// makeBatch also sets the reply.
func (f *forgetter) makeBatch(ctx context.Context, o *Open) (store.Batch, error) {
	batch := store.Batch{ForgetUser: f.digest}
	if err := f.readNewNotes(ctx, o); err != nil {
		return batch, err
	}
	// A list that is not nil selects no other notes, even if it is empty.
	owned := NoteSelection{Numbers: append([]int64{}, f.notes...)}
	notes, err := chooseNotes(ctx, o, NoteListing{NoteSelection: owned, Limit: math.MaxInt})
	if err != nil {
		return batch, err
	}
	documents, err := chooseSelected(ctx, o, *f.target.documents)
	if err != nil {
		return batch, err
	}
	batch.Deletes = slices.Concat(documents.keys(), notes.keys())
	if batch.Purges, _, err = f.target.findKept(ctx, o); err != nil {
		return batch, err
	}
	f.reply = wire.Forgotten{
		Documents: int64(len(documents.refs)), Notes: int64(len(notes.refs)),
		InReplaced: int64(len(f.replaced.keys)), Unreadable: f.replaced.Unreadable,
	}
	err = o.readJournal(ctx, func(journal store.JournalReader) error {
		runs, err := history.CountRuns(ctx, journal, f.digest)
		if err != nil {
			return err
		}
		f.reply.Runs = max(runs, f.replacedRuns)
		erased := slices.Concat(batch.Deletes, batch.Purges, f.replaced.keys)
		f.reply.History, err = history.CountErased(ctx, journal, erased)
		return err
	})
	if err != nil {
		return batch, err
	}
	return batch, f.options.saveReply(f.reply)
}

// namesUser reports whether a note's own metadata has the user's name under user or user_id.
func namesUser(note record.Record, digest string) bool {
	var details struct {
		Metadata struct {
			User   jsontext.Value `json:"user"`
			UserID jsontext.Value `json:"user_id"`
		} `json:"metadata"`
	}
	_ = json.Unmarshal(note.Metadata, &details) // the author's metadata is free-form, and may name nobody
	isName := func(value jsontext.Value) bool {
		// Ids are often numbers, and the user 42 is the user "42".
		name := string(value)
		isText := value.Kind() == '"' && json.Unmarshal(value, &name) == nil
		return (isText || value.Kind() == '0') && record.UserDigest(name) == digest
	}
	return isName(details.Metadata.User) || isName(details.Metadata.UserID)
}
