package tenant

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// An importer fills a draft store. It refuses records that writes could not have stored.
type importer struct {
	dimension     int
	memoryLimit   int64
	quota         Quota
	highestNumber int64
	// room is the memory that the index of the draft's records may take.
	room int64
	// choose returns those of a batch's records that are wanted. If it is nil, all are.
	choose func(context.Context, []record.Record) ([]record.Record, error)

	// offered and lastNumber are of all the records so far, wanted or not.
	offered, lastNumber int64
	// held is what the tenant would hold with the records so far, and estimate is of those alone.
	held     Usage
	estimate *index.Estimate
}

func newImporter(resources *Resources, quota Quota) *importer {
	limit := resources.Memory.Limit()
	return &importer{
		dimension:     resources.Space.Dimension,
		memoryLimit:   limit,
		quota:         quota,
		highestNumber: store.HighestNumber(time.Now()),
		// The estimate runs high, and a full tenant must fit its own backup. A load may go further still.
		room:     limit + limit/3 - storeFootprint,
		estimate: index.NewEstimate(resources.Cache),
	}
}

// addTo is for records that will be written to a tenant which holds this much and takes this much memory.
func (im *importer) addTo(
	held Usage, footprint int64, choose func(context.Context, []record.Record) ([]record.Record, error),
) {
	im.held = held
	im.room = im.memoryLimit - footprint
	im.choose = choose
}

// fill adds the records that next returns before io.EOF, and then passes the history on, a batch at a time.
func (im *importer) fill(
	ctx context.Context, draft store.Draft, next func() (archive.Item, error),
	addHistory func(context.Context, [][]byte) error,
) error {
	for {
		records, items, err := im.readBatch(ctx, next)
		isLast := errors.Is(err, io.EOF)
		if err != nil && !isLast {
			return err
		}
		if err := im.add(ctx, draft, records); err != nil {
			return err
		}
		if err := addHistory(ctx, items); err != nil || isLast {
			return err
		}
	}
}

// readBatch returns io.EOF with the last batch.
func (im *importer) readBatch(
	ctx context.Context, next func() (archive.Item, error),
) (records []record.Record, items [][]byte, _ error) {
	const batchBytes, perItem = 512 << 10, 256
	for bytes := int64(0); bytes < batchBytes; {
		if err := fair.Yield(ctx); err != nil {
			return nil, nil, err
		}
		incoming, err := next()
		switch {
		case err != nil:
			return records, items, err
		case incoming.History != nil:
			items = append(items, incoming.History)
		case incoming.Number > im.highestNumber:
			const detail = "record %d: its number is beyond any that a store can have given"
			return nil, nil, record.Invalidf(detail, incoming.Number)
		default:
			im.offered++
			im.lastNumber = incoming.Number
			records = append(records, incoming.Record)
		}
		bytes += incoming.Size() + int64(len(incoming.History)) + perItem
	}
	return records, items, nil
}

func (im *importer) add(ctx context.Context, draft store.Draft, batch []record.Record) (err error) {
	if len(batch) == 0 {
		return nil
	}
	if im.choose != nil {
		batch, err = im.choose(ctx, batch)
		if err != nil {
			return err
		}
	}
	for _, incoming := range batch {
		if err := fair.Yield(ctx); err != nil {
			return err
		}
		if err := im.accept(incoming); err != nil {
			return err
		}
	}
	return draft.Add(ctx, batch)
}

// parse refuses a record that no write could have stored.
func (im *importer) parse(incoming record.Record) (index.Parsed, error) {
	if err := errors.Join(incoming.Validate(im.dimension), record.ValidateFinite(incoming.Vector)); err != nil {
		return index.Parsed{}, err
	}
	if !utf8.ValidString(incoming.Text) || !utf8.Valid(incoming.Metadata) {
		return index.Parsed{}, record.Invalidf("its text and metadata must be UTF-8")
	}
	parsed, err := index.Parse(incoming)
	if err != nil {
		return parsed, record.Invalidf("its metadata is not a JSON object of the right form")
	}
	return parsed, nil
}

// accept checks a record, and counts it against the memory limit and the quota.
func (im *importer) accept(incoming record.Record) error {
	parsed, err := im.parse(incoming)
	if err != nil {
		return fmt.Errorf("record %d: %w", incoming.Number, err)
	}
	im.estimate.Add(parsed)
	if im.estimate.Footprint() > im.room {
		return fmt.Errorf(
			"%w: a tenant may take %d MiB on this server, and the file needs more; raise its memory limit",
			record.ErrMemoryFull, im.memoryLimit>>20)
	}
	im.held.Records++
	im.held.Bytes += incoming.Size()
	return im.quota.Check(Usage{}, im.held)
}
