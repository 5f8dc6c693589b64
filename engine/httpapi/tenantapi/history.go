package tenantapi

import (
	"context"
	"errors"
	"net/http"

	"crewmemory.dev/warm-operator/engine/audit"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// ListRuns returns a page of runs, newest first.
func ListRuns(ctx context.Context, r *Request) (any, error) {
	page, err := parseRunPage(r)
	if err != nil {
		return nil, err
	}
	return r.Tenant.ListRuns(ctx, page)
}

// ShowRun returns the run that the path names, and a page of its changes.
func ShowRun(ctx context.Context, r *Request) (any, error) {
	run := r.Params.Path("run")
	if err := input.CheckRunID("a run's id", run); err != nil {
		return nil, err
	}
	page, err := parseRunPage(r)
	if err != nil {
		return nil, err
	}
	changes, err := r.Tenant.RunChanges(ctx, run, page)
	return changes, explainMissingRun(err)
}

func parseRunPage(r *Request) (tenant.RunPage, error) {
	query, err := r.Params.Query()
	if err != nil {
		return tenant.RunPage{}, err
	}
	for name, values := range query {
		if name != "cursor" && name != "limit" {
			return tenant.RunPage{}, problem.Invalid("unknown parameter %.64q; there are only cursor and limit", name)
		}
		if len(values) > 1 {
			return tenant.RunPage{}, problem.Invalid("%s must be given only once", name)
		}
	}
	limit, err := parseIntParam(query, "limit", defaultPageSize, 1, wire.MaxPage)
	return tenant.RunPage{Cursor: query.Get("cursor"), Limit: int(limit), KeepHistory: r.KeepHistory}, err
}

// explainMissingRun gives a code of its own, because a server that lacks the route answers not_found.
func explainMissingRun(err error) error {
	if errors.Is(err, tenant.ErrRunNotFound) {
		const detail = "the tenant has no such run, or it is too old to be listed; see GET /api/v1/runs"
		return problem.New(http.StatusNotFound, wire.CodeRunNotFound, detail)
	}
	return err
}

// Revert takes back one run, or every write since a time.
func Revert(ctx context.Context, r *Request, w *Writer) (any, error) {
	if err := refuseQuery(r.Params); err != nil {
		return nil, err
	}
	var request wire.Revert
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	if err := r.checkMayWrite(request.DryRun); err != nil {
		return nil, err
	}
	revert := tenant.Revert{Run: request.Run, Force: request.Force, DryRun: request.DryRun, TimeKey: r.ExpiryKey}
	if (request.Run == "") == (request.Since == nil) {
		return nil, problem.Invalid("say what to revert, either with run or with since")
	}
	if request.Since != nil {
		revert.Since = *request.Since
	} else if err := input.CheckRunID("run", request.Run); err != nil {
		return nil, err
	}
	reply, isReplayed, err := r.Tenant.Revert(ctx, revert, w.currentOptions())
	w.Replayed = isReplayed
	if !request.DryRun {
		w.audit(ctx, audit.Revert, reply.Added+reply.Changed+reply.Removed, err)
	}
	return reply, explainMissingRun(err)
}

// ForgetUser erases all that the tenant holds of an end user. The name is in the body, which no proxy logs.
func ForgetUser(ctx context.Context, r *Request, w *Writer) (any, error) {
	if err := refuseQuery(r.Params); err != nil {
		return nil, err
	}
	var request wire.ForgetUser
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	if err := r.checkMayWrite(request.DryRun); err != nil {
		return nil, err
	}
	digest, err := parseUser(request)
	if err != nil {
		return nil, err
	}
	reply, isReplayed, err := r.Tenant.ForgetUser(ctx, digest, request.DryRun, w.currentOptions())
	w.Replayed = isReplayed
	if !request.DryRun {
		w.audit(ctx, audit.ForgetUser, reply.Documents+reply.Notes, err)
	}
	return reply, err
}

func parseUser(request wire.ForgetUser) (digest string, err error) {
	switch {
	case request.UserDigest != "":
		return request.UserDigest, input.CheckUserDigest("user_digest", request.UserDigest)
	case request.User == nil:
		return "", problem.Invalid("name the user, with user or user_digest")
	}
	return record.UserDigest(*request.User), nil
}

// checkMayWrite is for a route whose dry run needs only a key that can read.
func (r *Request) checkMayWrite(isDryRun bool) error {
	if r.IsReadOnly && !isDryRun {
		return problem.Forbidden("this key lacks the write scope, so it can only make a dry run")
	}
	return nil
}
