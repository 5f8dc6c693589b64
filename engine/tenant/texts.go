package tenant

import (
	"context"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const (
	// These bound the records that are fetched at once for their words.
	textStepRecords = 256
	textStepBytes   = 512 << 10
	// bytesPerText is what a wordSearch holds for each record that it reads.
	bytesPerText = 80
)

// A wordSearch lets one request look at the index together with the words of some records. Those
// are the index's own keywords or, if it has dropped them, are read from the store.
type wordSearch struct {
	tenant *Open
	reply  *budget.Reservation
	kind   record.Kind
	query  keyword.Query
	// selection is of the documents that matter. All notes do.
	selection Selection
}

// run calls look on an index that has every acknowledged write. It returns the version at which the
// records that look chooses must be fetched.
func (w wordSearch) run(ctx context.Context, look func(*index.Index, *keyword.Index)) (store.Version, error) {
	var isDone bool
	var storedBytes int64
	version, err := w.tenant.follower.readLatest(ctx, func(x *index.Index) {
		words := x.Keywords().Of(w.kind)
		if words == nil && w.query.IsEmpty() {
			words = keyword.New()
		}
		isDone = words != nil
		if isDone {
			look(x, words)
		}
		storedBytes = x.StoredBytes()
	})
	if err != nil || isDone {
		return version, err
	}
	if storedBytes < w.tenant.retryKeywordsBelow {
		return 0, w.tenant.lifecycle.reopen("its keywords may fit now")
	}

	count := w.tenant.view.records()
	least := w.reply.Bytes() + bytesPerText*count
	if err := w.reply.Between(ctx, least, least+textCopies*record.MaxTextBytes); err != nil {
		return 0, err
	}
	var texts []index.Text
	version, err = w.tenant.follower.read(ctx, func(x *index.Index) { texts = x.Texts(w.kind, w.selection) })
	if err != nil {
		return 0, err
	}
	var longest int32
	for _, text := range texts {
		longest = max(longest, text.Size)
	}
	if err := w.reply.Cover(ctx, least+textCopies*int64(longest)); err != nil {
		return 0, err
	}
	words, err := w.readWords(ctx, texts)
	if err != nil {
		return 0, err
	}
	// With the earlier version, the fetch notices a chosen record that has changed since its text was read.
	_, err = w.tenant.follower.read(ctx, func(x *index.Index) { look(x, words) })
	return version, err
}

// readWords returns an index of only the query's words. It takes no snapshot, since one search
// after another would then keep the store from ever erasing anything.
func (w wordSearch) readWords(ctx context.Context, texts []index.Text) (*keyword.Index, error) {
	words := keyword.NewFor(w.query)
	for len(texts) > 0 {
		if err := fair.Yield(ctx); err != nil {
			return nil, err
		}
		keys, slots := w.nextStep(texts)
		texts = texts[len(keys):]
		records, err := w.tenant.store.fetch(ctx, keys, false)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			text, err := r.SearchableText()
			if err != nil {
				return nil, err
			}
			_ = words.Put(slots[r.ID], text, func(int64) error { return nil }) // only the function can fail it
		}
	}
	return words, nil
}

// nextStep takes the first few texts, and returns their keys, and their slots by id.
func (w wordSearch) nextStep(texts []index.Text) (keys []record.Key, slots map[string]uint32) {
	var unfetched, bytes int64
	if w.kind == record.Document {
		unfetched = vectorBytes(w.tenant.store.space)
	}
	slots = map[string]uint32{}
	for _, text := range texts[:min(len(texts), textStepRecords)] {
		bytes += int64(text.Size) - unfetched
		if len(keys) > 0 && bytes > textStepBytes {
			break
		}
		keys = append(keys, record.Key{Kind: w.kind, ID: text.ID})
		slots[text.ID] = text.Slot
	}
	return keys, slots
}
