package tenant

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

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

	// held and estimate are of the records so far.
	held     Usage
	estimate *index.Estimate
}

func newImporter(resources *Resources, quota Quota) *importer {
	return &importer{
		dimension:     resources.Space.Dimension,
		memoryLimit:   resources.Memory.Limit(),
		quota:         quota,
		highestNumber: store.HighestNumber(time.Now()),
		estimate:      index.NewEstimate(resources.Cache),
	}
}

// fill adds the records that next returns before io.EOF.
func (im *importer) fill(ctx context.Context, draft store.Draft, next func() (record.Record, error)) error {
	const bytesPerAdd, perRecord = 512 << 10, 256
	var batch []record.Record
	var bytes int64
	for {
		incoming, err := next()
		if errors.Is(err, io.EOF) {
			return draft.Add(ctx, batch)
		}
		if err != nil {
			return err
		}
		if err := im.accept(incoming); err != nil {
			return err
		}
		batch = append(batch, incoming)
		bytes += incoming.Size() + perRecord
		if bytes >= bytesPerAdd {
			if err := draft.Add(ctx, batch); err != nil {
				return err
			}
			batch = batch[:0]
			bytes = 0
		}
	}
}

// accept checks a record, and counts it against the memory limit and the quota.
func (im *importer) accept(incoming record.Record) error {
	if err := errors.Join(incoming.Validate(im.dimension), record.ValidateFinite(incoming.Vector)); err != nil {
		return fmt.Errorf("record %d: %w", incoming.Number, err)
	}
	switch {
	case !utf8.ValidString(incoming.Text) || !utf8.Valid(incoming.Metadata):
		return record.Invalidf("record %d: its text and metadata must be UTF-8", incoming.Number)
	case incoming.Number > im.highestNumber:
		return record.Invalidf("record %d: its number is beyond any that a store can have given", incoming.Number)
	}
	parsed, err := index.Parse(incoming)
	if err != nil {
		return record.Invalidf("record %d: its metadata is not a JSON object of the right form", incoming.Number)
	}
	im.estimate.Add(parsed)
	// The estimate runs high, and a full tenant must fit its own backup. A load may go further still.
	if storeFootprint+im.estimate.Footprint() > im.memoryLimit+im.memoryLimit/3 {
		return fmt.Errorf(
			"%w: a tenant may take %d MiB on this server, and the file needs more; raise its memory limit",
			record.ErrMemoryFull, im.memoryLimit>>20)
	}
	im.held.Records++
	im.held.Bytes += incoming.Size()
	return im.quota.Check(Usage{}, im.held)
}
