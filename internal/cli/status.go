package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

type statusCommand struct {
	streams       *terminal.Streams
	kube          *kubeFlags
	allNamespaces bool
}

func newStatusCommand(streams *terminal.Streams, kube *kubeFlags) *cobra.Command {
	c := &statusCommand{streams: streams, kube: kube}
	cmd := &cobra.Command{
		Use:   "status [CREWMEMORY]",
		Short: "Show CrewMemories, their last backups, their tenants' usage, and retained stores",
		Long: "Show CrewMemories, their last backups, their tenants' usage, and retained stores.\n\n" +
			"Usage is as the operator last saw it, and can lag by a minute or more. The counts of 'tree' are current.",
		Args: commands.ExpectArgs(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), strings.Join(args, "")) },
	}
	cmd.Flags().BoolVarP(&c.allNamespaces, "all-namespaces", "A", false, "Show those of all namespaces")
	return cmd
}

func (c *statusCommand) run(ctx context.Context, crewName string) error {
	if c.allNamespaces && crewName != "" {
		return errors.New("a CrewMemory cannot be retrieved by name across all namespaces")
	}
	cluster, err := c.kube.cluster()
	if err != nil {
		return err
	}
	where := "in namespace " + cluster.namespace
	if c.allNamespaces {
		cluster = cluster.inNamespace(metav1.NamespaceAll)
		where = "in any namespace"
	}
	result, err := readOverview(ctx, cluster, crewName)
	switch {
	case err != nil:
		return err
	case c.streams.IsJSON():
		return c.streams.PrintJSON(result)
	case len(result.Crews)+len(result.Tenants) == 0:
		c.streams.Logf("No CrewMemory or MemoryTenant found %s.", where)
		return nil
	}
	err = c.printTables(result)
	c.printHints(cluster, result)
	return err
}

// printTables leaves out those that have no rows, and puts an empty line between the others.
func (c *statusCommand) printTables(result overview) error {
	retained := retainedRows(result.Crews)
	gap := ""
	for _, table := range []struct {
		rows  int
		print func() error
	}{
		{len(result.Crews), func() error { return c.printCrews(result.Crews) }},
		{len(result.Tenants), func() error { return c.printTenants(result.Tenants) }},
		{len(retained), func() error { return c.printRetained(retained) }},
	} {
		if table.rows == 0 {
			continue
		}
		fmt.Fprint(c.streams.Out, gap)
		gap = "\n"
		if err := table.print(); err != nil {
			return err
		}
	}
	return nil
}

func (c *statusCommand) printHints(cluster cluster, result overview) {
	for _, crew := range result.Crews {
		// With no count, the bucket has not been read, and the status has the remedy for that.
		if missing := crew.MissingData; missing != nil && missing.Count > 0 {
			c.streams.Logf("%s lacks the records of %s (loss %s). Restore them, or give them up with: %s",
				crew.Name, describeMissing(*missing), missing.ID,
				cluster.inNamespace(crew.Namespace).commandLine("start-empty", crew.Name))
		}
		if retained := crew.Retained; retained != nil && int(retained.Count) > len(retained.Stores) {
			c.streams.Logf("%s has %d retained stores, of which %d are shown.",
				crew.Name, retained.Count, len(retained.Stores))
		}
	}
	for _, warning := range result.Warnings {
		c.streams.Logf("Warning: %s.", warning)
	}
}

func (c *statusCommand) printCrews(crews []crewSummary) error {
	var table terminal.Table[crewSummary]
	if c.allNamespaces {
		table.Add("NAMESPACE", func(s crewSummary) string { return s.Namespace })
	}
	table.Add("CREWMEMORY", func(s crewSummary) string { return s.Name })
	table.Add("READY", func(s crewSummary) string { return string(s.Ready) })
	table.Add("DIM", func(s crewSummary) string { return terminal.FormatCount(s.InputDim) })
	table.Add("TENANTS", func(s crewSummary) string { return terminal.FormatCount(s.Tenants) })
	table.Add("RECORDS", func(s crewSummary) string { return terminal.FormatCount(s.Records) })
	table.Add("SIZE", func(s crewSummary) string { return terminal.FormatBytes(s.Bytes) })
	table.Add("STORAGE", formatStorage)
	table.Add("PODS", formatPods)
	table.Add("LAST-BACKUP", formatLastBackup)
	if c.streams.IsWide() {
		table.Add("SCHEMA", func(s crewSummary) string { return s.Schema })
		table.Add("URL", func(s crewSummary) string { return s.URL })
		table.Add("IMAGE", func(s crewSummary) string { return s.Image })
	}
	table.Add("STATUS", func(s crewSummary) string {
		return joinStates(s.brief(), s.NearlyFull, s.Thrashing, ptr.Deref(s.Backup, backupSummary{}).Failure)
	})
	return table.Print(c.streams.Out, crews)
}

func (c *statusCommand) printTenants(tenants []tenantSummary) error {
	var table terminal.Table[tenantSummary]
	if c.allNamespaces {
		table.Add("NAMESPACE", func(s tenantSummary) string { return s.Namespace })
	}
	table.Add("TENANT", func(s tenantSummary) string { return s.Name })
	table.Add("CREWMEMORY", func(s tenantSummary) string { return s.CrewMemory })
	table.Add("READY", func(s tenantSummary) string { return string(s.Ready) })
	table.Add("RECORDS", func(s tenantSummary) string {
		return formatUsage(s.Records, s.Quota.Records, terminal.FormatCount)
	})
	table.Add("SIZE", func(s tenantSummary) string { return formatUsage(s.Bytes, s.Quota.Bytes, terminal.FormatBytes) })
	table.Add("RATE-LIMIT", func(s tenantSummary) string {
		if s.Quota.RequestsPerSecond == 0 {
			return ""
		}
		return fmt.Sprintf("%d/s", s.Quota.RequestsPerSecond)
	})
	if c.streams.IsWide() {
		table.Add("SECRET", func(s tenantSummary) string { return s.SecretName })
		table.Add("KEY-GENERATION", func(s tenantSummary) string { return terminal.FormatCount(s.KeyGeneration) })
		table.Add("OLD-KEYS-EXPIRE", func(s tenantSummary) string {
			if s.OldKeysExpireAt == nil {
				return ""
			}
			return terminal.FormatTime(s.OldKeysExpireAt.Time)
		})
	}
	table.Add("STATUS", func(s tenantSummary) string { return joinStates(s.brief(), s.NearlyFull) })
	return table.Print(c.streams.Out, tenants)
}

// retainedRow is the store that a deleted tenant has left behind.
type retainedRow struct {
	namespace, crew string
	v1alpha1.RetainedStore
}

func (r retainedRow) ifCounted(amount string) string {
	if r.Uncounted {
		return "?"
	}
	return amount
}

func retainedRows(crews []crewSummary) (rows []retainedRow) {
	for _, crew := range crews {
		for _, store := range ptr.Deref(crew.Retained, v1alpha1.RetainedStores{}).Stores {
			rows = append(rows, retainedRow{crew.Namespace, crew.Name, store})
		}
	}
	return rows
}

func (c *statusCommand) printRetained(rows []retainedRow) error {
	var table terminal.Table[retainedRow]
	if c.allNamespaces {
		table.Add("NAMESPACE", func(r retainedRow) string { return r.namespace })
	}
	table.Add("RETAINED-STORE", func(r retainedRow) string { return r.Tenant })
	table.Add("CREWMEMORY", func(r retainedRow) string { return r.crew })
	table.Add("RECORDS", func(r retainedRow) string { return r.ifCounted(terminal.FormatCount(r.Records)) })
	table.Add("SIZE", func(r retainedRow) string { return r.ifCounted(terminal.FormatBytes(r.Bytes)) })
	return table.Print(c.streams.Out, rows)
}

func joinStates(states ...string) string {
	return strings.Join(slices.DeleteFunc(states, func(state string) bool { return state == "" }), "; ")
}

func formatPods(crew crewSummary) string {
	if crew.ReadyPods == nil {
		return fmt.Sprintf("?/%d", crew.Replicas)
	}
	return fmt.Sprintf("%d/%d", *crew.ReadyPods, crew.Replicas)
}

func formatStorage(crew crewSummary) string {
	switch {
	case crew.Schema != "":
		return "postgres"
	case crew.VolumeSize != nil:
		return crew.VolumeSize.String()
	}
	return ""
}

func formatLastBackup(crew crewSummary) string {
	if crew.Backup == nil {
		return ""
	}
	age := "never"
	if last := crew.Backup.LastSuccessAt; last != nil {
		age = formatAge(last.Time) + " ago"
	}
	if crew.Backup.Failure != "" {
		return age + " (failing)"
	}
	return age
}

// formatUsage takes a limit of 0 to mean that there is no quota.
func formatUsage(used, limit int64, format func(int64) string) string {
	if limit == 0 {
		return format(used)
	}
	return fmt.Sprintf("%s/%s (%d%%)", format(used), format(limit), 100*used/limit)
}
