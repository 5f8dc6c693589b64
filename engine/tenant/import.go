package tenant

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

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

// fill adds the records that next returns before io.EOF.
func (im *importer) fill(ctx context.Context, draft store.Draft, next func() (record.Record, error)) error {
	const bytesPerAdd, perRecord = 512 << 10, 256
	var batch []record.Record
	var bytes int64
	for {
		if err := fair.Yield(ctx); err != nil {
			return err
		}
		incoming, err := next()
		if errors.Is(err, io.EOF) {
			return im.add(ctx, draft, batch)
		}
		if err != nil {
			return err
		}
		if incoming.Number > im.highestNumber {
			return record.Invalidf("record %d: its number is beyond any that a store can have given", incoming.Number)
		}
		im.offered++
		im.lastNumber = incoming.Number
		batch = append(batch, incoming)
		bytes += incoming.Size() + perRecord
		if bytes >= bytesPerAdd {
			if err := im.add(ctx, draft, batch); err != nil {
				return err
			}
			batch = nil // so that a client that stalls keeps none of its records in memory
			bytes = 0
		}
	}
}

func (im *importer) add(ctx context.Context, draft store.Draft, batch []record.Record) (err error) {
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

// accept checks a record, and counts it against the memory limit and the quota.
func (im *importer) accept(incoming record.Record) error {
	if err := errors.Join(incoming.Validate(im.dimension), record.ValidateFinite(incoming.Vector)); err != nil {
		return fmt.Errorf("record %d: %w", incoming.Number, err)
	}
	if !utf8.ValidString(incoming.Text) || !utf8.Valid(incoming.Metadata) {
		return record.Invalidf("record %d: its text and metadata must be UTF-8", incoming.Number)
	}
	parsed, err := index.Parse(incoming)
	if err != nil {
		return record.Invalidf("record %d: its metadata is not a JSON object of the right form", incoming.Number)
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
