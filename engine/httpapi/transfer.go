package httpapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

func (c *call) listReachable() (any, error) {
	all, err := c.registry.Tenants(c.Context())
	return wire.TenantList{Tenants: slices.DeleteFunc(all, func(id string) bool { return !c.key.Reaches(id) })}, err
}

// A streamed reply has been sent already, and ended in this way.
type streamed outcome

func (c *call) export() (any, error) {
	if c.Method == http.MethodHead {
		c.response.Header().Set("Allow", get)
		return nil, problem(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes GET")
	}
	var file *archive.Writer
	err := c.tenant.Export(c.Context(), func(storeID string, held tenant.Usage) (err error) {
		c.response.Header().Set("Content-Type", archive.MediaType)
		file, err = archive.NewWriter(download{c}, archive.Header{
			Tenant: c.tenantID, StoreID: storeID, Created: time.Now().UTC(),
			Dimension: c.Dimension, Model: c.Model, Revision: c.Revision, Records: held.Records, Bytes: held.Bytes,
		})
		return err
	}, func(r record.Record) error {
		if _, err := c.authenticate(); err != nil {
			return err
		}
		return file.Write(r)
	})
	switch {
	case errors.Is(err, tenant.ErrNoStore):
		return nil, c.hasNoStore()
	case file == nil:
		return nil, err
	case err == nil:
		err = file.Finish()
	}
	if err == nil {
		return streamed{status: http.StatusOK}, nil
	}
	p, isLogged := problemOf(err)
	_ = file.Fail(p.Error()) // a client that has gone needs no cause
	if c.isAborted = true; !isLogged {
		err = nil
	}
	return streamed{status: p.Status, code: p.Code, cause: err}, nil
}

// A download may take any time, as long as it moves.
type download struct{ *call }

func (d download) Write(data []byte) (int, error) {
	control := http.NewResponseController(d.response)
	_ = control.SetWriteDeadline(time.Now().Add(2 * d.BodyTimeout))
	written, err := d.response.Write(data)
	if err != nil || control.Flush() != nil {
		return written, problem(http.StatusRequestTimeout, "request_timeout", "the client stopped reading")
	}
	return written, nil
}

// An upload likewise, and as long as its key stays valid.
type upload struct{ *call }

func (u upload) Read(into []byte) (int, error) {
	if u.body.isExhausted {
		return 0, io.EOF
	} else if _, err := u.authenticate(); err != nil {
		return 0, err
	}
	u.body.isStarted = true
	u.startBodyClock()
	read, err := u.Body.Read(into)
	if u.body.isExhausted = errors.Is(err, io.EOF); err != nil && !u.body.isExhausted {
		err = readProblem(err)
	}
	return read, err
}

func (c *call) importFile() (any, error) {
	parameters, err := c.parameters()
	if err != nil {
		return nil, err
	}
	var replace bool
	if parameters.Has("replace") {
		if replace, err = isSecond("replace", new(parameters.Get("replace")), "false", "true"); err != nil {
			return nil, err
		}
	}
	file, err := archive.NewReader(upload{c})
	if err != nil {
		return nil, err
	}
	made := tenant.Space{Dimension: file.Header.Dimension, Model: file.Header.Model, Revision: file.Header.Revision}
	if own := (tenant.Space{Dimension: c.Dimension, Model: c.Model, Revision: c.Revision}); made != own {
		return nil, invalid("the file was made for %.600s, but this server runs with %s", made, own)
	}
	swap, err := c.tenant.Import(c.Context(), file.Next, c.recordQuota(), replace)
	if errors.Is(err, record.ErrNotEmpty) {
		return nil, fmt.Errorf("%w; pass replace=true to replace it, which can be undone for a day", err)
	}
	return describeSwap(swap), err
}

func (c *call) listReplaced() (any, error) {
	kept, err := c.tenant.Replaced(c.Context())
	var reply wire.ReplacedStores
	for _, replaced := range kept {
		reply.Replaced = append(reply.Replaced, describeReplaced(replaced))
	}
	return reply, err
}

func (c *call) restoreReplaced() (any, error) {
	swap, err := c.tenant.Restore(c.Context(), c.PathValue("store"))
	return describeSwap(swap), unlessNotKept(err)
}

func (c *call) discardReplaced() (any, error) {
	return wire.DeletedOne{Deleted: true}, unlessNotKept(c.tenant.Discard(c.Context(), c.PathValue("store")))
}

func unlessNotKept(err error) error {
	if errors.Is(err, tenant.ErrNoStore) {
		return problem(http.StatusNotFound, "not_found", "the tenant keeps no such replaced store; each is kept for a day")
	}
	return err
}

func describeSwap(swap tenant.Swap) wire.Imported {
	imported := wire.Imported{Store: swap.ID, Records: swap.Records, Bytes: swap.Bytes}
	if swap.Replaced != nil {
		imported.Replaced = new(describeReplaced(*swap.Replaced))
	}
	return imported
}

func describeReplaced(r tenant.Replaced) wire.ReplacedStore {
	return wire.ReplacedStore{Store: r.ID, Records: r.Records, Bytes: r.Bytes, ReplacedAt: r.At.UTC(), ExpiresAt: r.At.Add(tenant.KeepReplaced).UTC()}
}
