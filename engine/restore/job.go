// Package restore loads backups from S3 into a running server's tenants.
//
// A restore may be started more than once, and must then leave newer records alone. So it keeps a journal in the
// bucket. A run that is tried again goes on from where it was. A later run of the same restore never replaces or
// merges: it loads only tenants that have lost their stores, or that are empty and that it has not restored yet,
// and only if they have no newer backups of their own.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"crewmemory.dev/warm-operator/engine/backup"
	"crewmemory.dev/warm-operator/engine/client"
)

// workers is how many tenants are restored at once. It leaves most servers room for a backup too.
const workers = 3

// Policy says what happens to a tenant that holds records.
type Policy string

// The policies.
const (
	Refuse  Policy = "Refuse"
	Replace Policy = "Replace"
	Merge   Policy = "Merge"
)

// Erasures are those of the server's tenants. The bucket learns of them only later.
type Erasures struct {
	// Erasing lists the tenants whose erasure is pending.
	Erasing []string `json:"erasing,omitempty"`
	// Erased says when each erased tenant was last erased.
	Erased map[string]time.Time `json:"erased,omitempty"`
}

// Job restores one tenant of a server, or all that have backups.
type Job struct {
	// Server's key must be able to read and write the tenants.
	Server client.Config
	// Own is where the server's backups go, and Source is where the ones to load are. They may be the same.
	Own, Source *backup.Bucket
	// Tenant is empty for all. SourceTenant, if set, is the tenant whose backups it gets.
	Tenant, SourceTenant string
	Choice               Choice
	IfNotEmpty           Policy
	// OnlyMissing skips the tenants that have a store.
	OnlyMissing bool
	Erasures    Erasures
	// Journal, unless it is empty, names the restore in Own. RunID tells this request for it from others.
	Journal, RunID string
	Progress       *Progress
}

// Run goes on past a tenant that fails, and returns the first cause.
func (j Job) Run(ctx context.Context) error {
	backups, err := listByTenant(ctx, j.Source, cmp.Or(j.SourceTenant, j.Tenant))
	if err != nil {
		return err
	}
	journal, err := j.openJournal(ctx)
	if err != nil {
		return err
	}
	tasks, err := j.plan(backups, journal)
	if err != nil {
		return err
	}
	if err := j.runAll(ctx, tasks); err != nil {
		return err
	}
	if err := j.Progress.failure(); err != nil {
		return err
	}
	_ = journal.markSucceeded(ctx) // without it, a later run refuses tenants where it would have skipped them
	return nil
}

// openJournal goes on without one only if no record can be overwritten, so that a key that only reads is enough then.
func (j Job) openJournal(ctx context.Context) (*journal, error) {
	if j.Journal == "" {
		return &journal{}, nil
	}
	opened := &journal{bucket: j.Own, restore: j.Journal, run: j.RunID}
	if err := opened.open(ctx); err != nil && j.IfNotEmpty != Refuse {
		return nil, fmt.Errorf("a restore that replaces or merges must record that it has run: %w", err)
	}
	return opened, nil
}

// plan returns a task for each tenant. Finding nothing to load is an error, since a mistyped source looks like that.
func (j Job) plan(backups map[string][]backup.Backup, journal *journal) ([]*task, error) {
	var tasks []*task
	for _, source := range slices.Sorted(maps.Keys(backups)) {
		tasks = append(tasks, newTask(j, journal, cmp.Or(j.Tenant, source), backups[source]))
	}
	isAllTenants := j.Tenant == ""
	switch {
	case isAllTenants && j.OnlyMissing && j.Choice.isNewest():
	case len(tasks) == 0:
		return nil, fmt.Errorf("there is no backup in %s%s; "+
			"if they were made under other names, give those as the source", j.Source, cmp.Or(j.SourceTenant, j.Tenant))
	case isAllTenants && !slices.ContainsFunc(tasks, (*task).hasBackupInTime):
		return nil, fmt.Errorf("all the backups in %s were made after that time", j.Source)
	}
	return tasks, nil
}

// runAll stops early if the server or the bucket is down altogether. Waiting for them once for each tenant could
// take days.
func (j Job) runAll(ctx context.Context, tasks []*task) error {
	pending := make([]Result, len(tasks))
	for i, task := range tasks {
		pending[i] = Result{Tenant: task.tenant, State: Pending}
	}
	j.Progress.begin(pending)

	group, working := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, task := range tasks {
		group.Go(func() error {
			if err := working.Err(); err != nil {
				return err
			}
			result := task.run(ctx)
			j.Progress.report(result)
			if result.State == Failed && len(tasks) > 1 && !j.areServersUp(ctx, task.tenant) {
				return fmt.Errorf("stopped at tenant %s: %s", task.tenant, result.Message)
			}
			return nil
		})
	}
	err := group.Wait()
	if ctx.Err() != nil {
		return fmt.Errorf("interrupted: %w", context.Cause(ctx))
	}
	return err
}

func (j Job) areServersUp(ctx context.Context, tenant string) bool {
	server, err := j.connect(tenant)
	if err != nil {
		return false
	}
	defer server.Close()
	_, err = server.Readiness(ctx)
	return errors.Join(err, j.Source.Ping(ctx, func(error) {})) == nil
}

// connect returns a client, which must be closed.
func (j Job) connect(tenant string) (*client.Client, error) {
	config := j.Server
	config.Tenant = tenant
	return client.New(config)
}

// Find reports each tenant that has a backup from after its last erasure, with the time of the newest.
func Find(ctx context.Context, bucket *backup.Bucket, progress *Progress) error {
	backups, err := listByTenant(ctx, bucket, "")
	if err != nil {
		return err
	}
	var found []Result
	for _, tenant := range slices.Sorted(maps.Keys(backups)) {
		if kept := withoutErased(backups[tenant], time.Time{}); len(kept) > 0 {
			found = append(found, Result{Tenant: tenant, State: Pending, Newest: kept[0].Time})
		}
	}
	progress.begin(found)
	return nil
}

// listByTenant returns one tenant's backups, or with no tenant those of all, newest first.
func listByTenant(ctx context.Context, bucket *backup.Bucket, tenant string) (map[string][]backup.Backup, error) {
	ignore := func(error) {}
	if err := bucket.Ping(ctx, ignore); err != nil {
		return nil, err
	}
	var all []backup.Backup
	err := bucket.Retry(ctx, ignore, func() (err error) {
		all, err = bucket.List(ctx, tenant)
		return err
	})
	byTenant := map[string][]backup.Backup{}
	for _, each := range all {
		byTenant[each.Tenant] = append(byTenant[each.Tenant], each)
	}
	return byTenant, err
}
