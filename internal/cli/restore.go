package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/engine/backup"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

type restoreCommand struct {
	streams *terminal.Streams
	kube    *kubeFlags
	bucket  bucketFlags
	// spec has the fields that flags set directly.
	spec                      v1alpha1.MemoryRestoreSpec
	secret                    string
	replace, merge, yes, wait bool
	timeout                   time.Duration
}

// restoreResult is that of a restore of all tenants, or of one that is not waited for.
type restoreResult struct {
	MemoryRestore string                   `json:"memoryRestore"`
	Totals        *v1alpha1.RestoreTotals  `json:"totals,omitzero"`
	Items         []v1alpha1.TenantRestore `json:"items"`
}

func newRestoreCommand(streams *terminal.Streams, kube *kubeFlags) *cobra.Command {
	c := &restoreCommand{streams: streams, kube: kube}
	cmd := &cobra.Command{
		Use:   "restore [TENANT]",
		Short: "Load a backup into a tenant, or into each tenant of a CrewMemory",
		Long: "Load a backup into a tenant, or into each tenant of a CrewMemory.\n\n" +
			"It creates a MemoryRestore and follows it, so the records stay inside the cluster.\n" +
			"Each tenant gets all of its backup or none. By default that is its newest.",
		Example: `  kubectl warm restore acme
  kubectl warm restore acme --before 1d --replace        # as it was yesterday
  kubectl warm restore scratch --from-tenant acme --backup 20260301T030002.417Z
  kubectl warm restore --all-tenants research --only-missing
  kubectl warm restore --all-tenants research --from-namespace old`,
		Args: commands.ExpectArgs(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			c.spec.Tenant = strings.Join(args, "")
			c.spec.AllTenants = c.spec.CrewMemoryRef.Name != ""
			return c.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	addNonEmptyFlag(flags, &c.spec.CrewMemoryRef.Name, "all-tenants",
		"Restore each tenant of this `CrewMemory` that has backups")
	flags.BoolVar(&c.spec.OnlyMissing, "only-missing", false, "Skip the tenants that have a store")
	addNonEmptyFlag(flags, &c.spec.Source.Tenant, "from-tenant",
		"Use the backups of this `tenant`, which need not exist any more")
	addNonEmptyFlag(flags, &c.spec.Backup, "backup", "The backup's `id`, as 'backups' lists it, or STORE/ID")
	flags.Func("before", "Take the last backup before this `time`: "+
		"an age such as 1d or 6h, a date in UTC, or 2026-03-01T09:30:00Z", c.setBefore)
	c.bucket.addFlags(flags)
	flags.Lookup("s3-endpoint").Usage = "The `URL` at which a pod reaches S3, if not that in spec.backup"
	addNonEmptyFlag(flags, &c.secret, "s3-secret",
		"The `Secret`, in this namespace, with the key that reads the backups, if not that in spec.backup")
	flags.BoolVar(&c.replace, "replace", false,
		"Replace what a tenant holds, after asking; this can be undone for a day")
	flags.BoolVar(&c.merge, "merge", false, "Add the records that a tenant lacks, and keep those that it has")
	terminal.AddYesFlag(flags, &c.yes)
	flags.BoolVar(&c.wait, "wait", true, "Wait until the restore has ended")
	flags.DurationVar(&c.timeout, "timeout", 0, "How long to wait; 0 is without end")
	return cmd
}

func (c *restoreCommand) setBefore(value string) error {
	before, err := commands.ParsePastTime(value)
	c.spec.Before = &metav1.Time{Time: before}
	return err
}

func (c *restoreCommand) run(ctx context.Context) error {
	if err := c.checkFlags(); err != nil {
		return err
	}
	cluster, err := c.kube.cluster()
	if err != nil {
		return err
	}
	spec, err := c.buildSpec(ctx, cluster)
	if err != nil {
		return err
	}
	if c.replace && !c.yes && !c.streams.Confirm(ctx, replaceQuestion(cluster.namespace, spec)) {
		return errors.New("not confirmed; nothing was changed")
	}
	restore, err := createRestore(ctx, cluster, spec)
	if err != nil {
		return err
	}
	if c.wait {
		c.streams.Logf("MemoryRestore %s is created.", restore.Name)
		if err := newRestoreWatcher(cluster, c.streams).await(ctx, restore, c.timeout); err != nil {
			return err
		}
		awaitRelease(ctx, cluster, restore)
	}
	return c.printResult(cluster, restore)
}

// awaitRelease gives the restored tenants the moment that they need to be served, for the sake of the next command.
func awaitRelease(ctx context.Context, in cluster, restore *v1alpha1.MemoryRestore) {
	const timeout = 30 * time.Second
	waiting := slices.DeleteFunc(slices.Clone(restore.Status.Tenants), func(tenant v1alpha1.TenantRestore) bool {
		return tenant.State != v1alpha1.RestoreRestored
	})
	// The restore has succeeded, however the wait ends.
	_ = poll(ctx, timeout, func(ctx context.Context) (bool, error) {
		for ; len(waiting) > 0; waiting = waiting[1:] {
			var tenant v1alpha1.MemoryTenant
			err := in.get(ctx, waiting[0].Name, &tenant)
			if err == nil &&
				(isHeld(&tenant.Status.Status) || tenant.Status.ReadyReason() == v1alpha1.ReasonLoadingKeys) {
				return false, nil
			}
		}
		return true, nil
	})
}

func (c *restoreCommand) checkFlags() error {
	switch spec := c.spec; {
	case spec.AllTenants == (spec.Tenant != ""):
		return errors.New("name a tenant, or pass --all-tenants CREWMEMORY")
	case spec.Backup != "" && spec.Before != nil:
		return errors.New("pass --backup or --before, not both")
	case c.replace && c.merge:
		return errors.New("pass --replace or --merge, not both")
	case spec.OnlyMissing && (c.replace || c.merge):
		return errors.New("--only-missing leaves nothing to replace or merge")
	case spec.AllTenants && (spec.Backup != "" || spec.Source.Tenant != ""):
		return errors.New("--backup and --from-tenant are for one tenant; with --all-tenants, use --before")
	case c.replace && !c.yes && !c.streams.IsInteractive:
		return terminal.ErrNotInteractive
	}
	return nil
}

func (c *restoreCommand) buildSpec(ctx context.Context, in cluster) (v1alpha1.MemoryRestoreSpec, error) {
	spec := c.spec
	if !spec.AllTenants {
		tenant := &v1alpha1.MemoryTenant{}
		if err := in.get(ctx, spec.Tenant, tenant); err != nil {
			return spec, err
		}
		spec.CrewMemoryRef = tenant.Spec.CrewMemoryRef
	}
	if c.replace {
		spec.IfNotEmpty = v1alpha1.Replace
	} else if c.merge {
		spec.IfNotEmpty = v1alpha1.Merge
	}
	crew, err := in.getActiveCrew(ctx, spec.CrewMemoryRef.Name)
	if err != nil {
		return spec, err
	}
	spec.Source.Namespace = c.bucket.namespace
	spec.Source.CrewMemory = c.bucket.crewName
	if c.bucket.namespace != "" || c.bucket.crewName != "" {
		if err := locateSource(ctx, in, crew, &spec.Source); err != nil {
			return spec, err
		}
	}
	if err := c.applyS3Flags(&spec.Source.S3); err != nil {
		return spec, err
	}
	if crew.Spec.Backup == nil && spec.Source.S3.SecretRef == nil && spec.Source.ServiceAccountName == "" {
		return spec, fmt.Errorf("%w; for another's backups, pass --s3-secret with a key to them", errNoBackupSpec(crew))
	}
	return spec, nil
}

// locateSource says where the backups of another CrewMemory are, if the user can read that one and it has spec.backup.
// Its credentials are used only in its own namespace.
func locateSource(ctx context.Context, in cluster, crew *v1alpha1.CrewMemory, source *v1alpha1.RestoreSource) error {
	other := &v1alpha1.CrewMemory{}
	there := in.inNamespace(cmp.Or(source.Namespace, crew.Namespace))
	err := there.get(ctx, cmp.Or(source.CrewMemory, crew.Name), other)
	if err != nil && !isNotFoundOrForbidden(err) {
		return err
	}
	if other.Spec.Backup == nil {
		return nil
	}
	s3 := other.Spec.Backup.S3
	source.S3 = v1alpha1.SourceS3{Endpoint: s3.Endpoint, Bucket: s3.Bucket, Prefix: &s3.Prefix, Region: s3.Region}
	if other.Namespace != crew.Namespace {
		source.S3.Endpoint = qualifyEndpoint(s3.Endpoint, other.Namespace)
		return nil
	}
	source.ServiceAccountName = other.Spec.Backup.ServiceAccountName
	if s3.SecretRef.Name != "" {
		source.S3.SecretRef = &s3.SecretRef
	}
	return nil
}

// qualifyEndpoint makes the short name of a Service in a namespace work from any other.
func qualifyEndpoint(endpoint, namespace string) string {
	address, err := url.Parse(endpoint)
	if err != nil || strings.ContainsAny(address.Hostname(), ".:") {
		return endpoint
	}
	address.Host = strings.Replace(address.Host, address.Hostname(), address.Hostname()+"."+namespace+".svc", 1)
	return address.String()
}

func (c *restoreCommand) applyS3Flags(s3 *v1alpha1.SourceS3) error {
	s3.Bucket = cmp.Or(c.bucket.bucket, s3.Bucket)
	s3.Prefix = cmp.Or(c.bucket.prefix, s3.Prefix)
	if c.secret != "" {
		s3.SecretRef = &v1alpha1.SecretRef{Name: c.secret}
	}
	if c.bucket.endpoint == "" {
		return nil
	}
	address, err := backup.ParseEndpoint(c.bucket.endpoint)
	if err != nil {
		return err
	}
	// Such an address is the user's own way to the same S3, as 'backups' may need it.
	if host := address.Hostname(); host == "localhost" || net.ParseIP(host).IsLoopback() {
		c.streams.Logf("Warning: --s3-endpoint is ignored, because the restore's pod cannot reach %s.", host)
		return nil
	}
	s3.Endpoint = c.bucket.endpoint
	return nil
}

func replaceQuestion(namespace string, spec v1alpha1.MemoryRestoreSpec) string {
	target := namespace + "/" + spec.Tenant
	if spec.AllTenants {
		target = fmt.Sprintf("EVERY tenant of CrewMemory %s/%s", namespace, spec.CrewMemoryRef.Name)
	}
	chosen := "the newest backup"
	if spec.Backup != "" {
		chosen = "backup " + spec.Backup
	} else if spec.Before != nil {
		chosen = "the last backup before " + terminal.FormatTime(spec.Before.Time)
	}
	if source := spec.Source; source.Namespace+source.CrewMemory+source.Tenant != "" {
		chosen += fmt.Sprintf(" in %s/%s/%s", cmp.Or(source.Namespace, namespace),
			cmp.Or(source.CrewMemory, spec.CrewMemoryRef.Name), cmp.Or(source.Tenant, spec.Tenant))
	}
	return fmt.Sprintf("Replace the records in %s with %s? This can be undone for a day.", target, chosen)
}

// createRestore generates the name, so that running the command again restores again.
func createRestore(ctx context.Context, in cluster, spec v1alpha1.MemoryRestoreSpec) (*v1alpha1.MemoryRestore, error) {
	name := cmp.Or(spec.Tenant, spec.CrewMemoryRef.Name)
	restore := &v1alpha1.MemoryRestore{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "MemoryRestore"},
		ObjectMeta: metav1.ObjectMeta{Namespace: in.namespace, GenerateName: name + "-"},
		Spec:       spec,
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(restore)
	if err != nil {
		return nil, err
	}
	// A metav1.Time is written in whole seconds, which could choose an earlier backup.
	if spec.Before != nil {
		fields["spec"].(map[string]any)["before"] = spec.Before.UTC().Format(time.RFC3339Nano)
	}
	object := &unstructured.Unstructured{Object: fields}
	if err := in.Create(ctx, object); err != nil {
		return nil, fmt.Errorf("create a MemoryRestore: %w", err)
	}
	return restore, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, restore)
}

func (c *restoreCommand) printResult(in cluster, restore *v1alpha1.MemoryRestore) error {
	status := restore.Status
	if !restore.Spec.AllTenants && len(status.Tenants) == 1 && status.Tenants[0].State == v1alpha1.RestoreRestored {
		return c.printTenant(in, status.Tenants[0])
	}
	switch {
	case c.streams.IsJSON():
		return c.streams.PrintJSON(
			restoreResult{MemoryRestore: restore.Name, Totals: status.Totals, Items: status.Tenants},
		)
	case !c.wait:
		return c.streams.Printf("MemoryRestore %s is created.", restore.Name)
	case c.replace:
		defer c.streams.Logf("What a tenant held before is kept for a day. To get that back: %s",
			in.commandLine("undo", "TENANT"))
	}
	return c.streams.Printf("%s", readinessOf(restore, status.Status).Message)
}

func (c *restoreCommand) printTenant(in cluster, restored v1alpha1.TenantRestore) error {
	result := commands.ImportResult{
		Store: restored.Store, Records: restored.Records, Bytes: restored.Bytes, Backup: restored.Backup,
	}
	if old := restored.Replaced; old != nil {
		result.Replaced = &commands.ReplacedStore{
			Store: old.Store, Records: old.Records, Bytes: old.Bytes,
			ReplacedAt: old.ReplacedAt.UTC(), ExpiresAt: old.ExpiresAt.UTC(),
		}
	}
	verb := fmt.Sprintf("of backup %s restored into", restored.Backup)
	if c.merge {
		verb = fmt.Sprintf("(%s from backup %s) are now in", terminal.FormatCount(restored.Loaded), restored.Backup)
	}
	return result.Print(c.streams, &commands.Tenant{
		Name:        in.namespace + "/" + restored.Name,
		CommandLine: func(command string) string { return in.commandLine(command, restored.Name) },
	}, verb)
}
