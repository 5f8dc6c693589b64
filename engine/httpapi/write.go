package httpapi

import (
	"cmp"
	"net/http"
	"regexp"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

func (c *call) putOne() (any, error) {
	var document wire.Document
	if err := c.decodeWithDocuments(&document, lenient, nil); err != nil {
		return nil, err
	}
	if err := c.checkDocument(document, 0); err != nil {
		return nil, err
	}
	_, err := c.write(tenant.Change{}, document)
	return wire.Added{Added: 1}, err
}

func (c *call) putBatch() (any, error) {
	var documents []wire.Document
	if err := c.decodeDocuments(&documents, lenient); err != nil {
		return nil, err
	} else if len(documents) == 0 {
		return nil, invalid("the batch has no documents; it must have 1 to %d", c.MaxBatch)
	}
	_, err := c.write(tenant.Change{}, documents...)
	return wire.Added{Added: len(documents)}, err
}

func (c *call) change() (any, error) {
	var change wire.Change
	if err := c.decodeDocuments(&change, strict); err != nil {
		return nil, err
	}
	required, err := parseSelection(wire.Selection{Filter: change.RequireFilter})
	if err := cmp.Or(err, checkIDs("require_ids", change.RequireIDs)); err != nil {
		return nil, err
	} else if required.IDs = change.RequireIDs; required.IDs == nil && required.Filter != nil {
		return nil, invalid("require_filter applies to require_ids, which is missing")
	}
	var doomed *tenant.Selection
	if change.Delete != nil {
		selection, err := parseTarget(*change.Delete)
		if err != nil {
			return nil, err
		}
		doomed = &selection
	}
	result, err := c.write(tenant.Change{Required: required, Delete: doomed}, change.Put...)
	return wire.Changed{Added: len(change.Put), Deleted: result.Deleted}, err
}

func (c *call) deleteOne() (any, error) {
	id := c.PathValue("id")
	if err := record.ValidateID(id); err != nil {
		return nil, err
	}
	result, err := c.write(tenant.Change{Delete: &tenant.Selection{IDs: []string{id}}})
	if err == nil && result.Deleted == 0 {
		return nil, problem(http.StatusNotFound, "not_found", "no such document")
	}
	return wire.DeletedOne{Deleted: true}, err
}

func (c *call) deleteSelected() (any, error) {
	var deletion wire.Deletion
	if err := c.decode(&deletion, strict); err != nil {
		return nil, err
	}
	selection, err := parseTarget(deletion.Target)
	if err != nil {
		return nil, err
	}
	if deletion.DryRun {
		count, err := c.tenant.Count(c.Context(), selection)
		return wire.DeletedMany{Deleted: count, DryRun: true}, err
	}
	result, err := c.write(tenant.Change{Delete: &selection})
	return wire.DeletedMany{Deleted: result.Deleted}, err
}

func (c *call) patch() (any, error) {
	var patch wire.Patch
	if err := c.decode(&patch, strict); err != nil {
		return nil, err
	}
	selection, err := parseTarget(patch.Target)
	if err != nil {
		return nil, err
	}
	result, err := c.commit(func(terms tenant.WriteOptions) (tenant.Result, error) {
		return c.tenant.Patch(c.Context(), tenant.Patch{Selection: selection, Set: patch.Set.OrEmpty(), Unset: patch.Unset}, terms)
	})
	return wire.Patched{Patched: result.Patched}, err
}

// write makes a change, with documents as its puts.
func (c *call) write(change tenant.Change, documents ...wire.Document) (tenant.Result, error) {
	change.Puts = make([]record.Record, len(documents))
	for i, document := range documents {
		change.Puts[i] = document.Record()
	}
	result, err := c.commit(func(terms tenant.WriteOptions) (tenant.Result, error) {
		return c.tenant.Write(c.Context(), change, terms)
	})
	if err == nil && !result.Replayed {
		c.metrics.ingested.Add(float64(len(documents)))
	}
	return result, err
}

var idempotencyKeyPattern = regexp.MustCompile(`^[!-~]{1,128}$`)

func (c *call) forWriting() error {
	if err := c.forRecords(); err != nil {
		return err
	}
	if keys := c.Header.Values(wire.IdempotencyKeyHeader); len(keys) > 1 || (len(keys) == 1 && !idempotencyKeyPattern.MatchString(keys[0])) {
		return invalid("send one %s of 1 to 128 visible ASCII characters", wire.IdempotencyKeyHeader)
	}
	return nil
}

func (c *call) recordQuota() tenant.Quota {
	return tenant.Quota{Records: c.quota.Records, Bytes: c.quota.Bytes}
}

// commit runs a write under the tenant's quota and the request's Idempotency-Key.
func (c *call) commit(write func(tenant.WriteOptions) (tenant.Result, error)) (tenant.Result, error) {
	terms := tenant.WriteOptions{Quota: c.recordQuota()}
	if key := c.Header.Get(wire.IdempotencyKeyHeader); key != "" {
		terms.Idempotency = &tenant.IdempotencyRecord{Key: key, Digest: c.digest(), Expires: time.Now().Add(c.IdempotencyTTL)}
	}
	result, err := write(terms)
	if result.Replayed {
		c.response.Header().Set(wire.ReplayedHeader, "true")
		c.metrics.replays.Inc()
	}
	return result, err
}
