package commands

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/internal/terminal"
)

type importCommand struct {
	program     Program
	replacement *replacement
	merge       bool
}

// Import returns the command that loads an export file into a tenant.
func Import(p Program) *cobra.Command {
	c := &importCommand{program: p}
	cmd := &cobra.Command{
		Use:   p.use("import", "FILE"),
		Short: "Load an export file or a backup into a tenant",
		Long: "Load an export file or a downloaded backup, or with - standard input, into a tenant.\n\n" +
			"The file may be compressed with zstd or gzip. One that is damaged or incomplete changes nothing.",
		Args: p.expectFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, args := p.splitArgs(args)
			return c.run(cmd, name, args[0])
		},
	}
	c.replacement = addReplaceFlags(cmd.Flags(), p)
	cmd.Flags().BoolVar(&c.merge, "merge", false, "Add the records that the tenant lacks, and keep all that it holds")
	return cmd
}

func (c *importCommand) run(cmd *cobra.Command, name, path string) error {
	ctx, streams := cmd.Context(), c.program.Streams
	if c.merge && c.replacement.replace {
		return errors.New("pass either --merge or --replace")
	}
	if err := c.replacement.checkCanAsk(); err != nil {
		return err
	}
	tenant, err := c.program.Connect(cmd, name, ReadWrite)
	if err != nil {
		return err
	}
	defer tenant.Close()
	source, err := openSource(ctx, path, streams.In)
	if err != nil {
		return err
	}
	defer source.Close()
	if c.merge {
		return c.runMerge(ctx, source, tenant)
	}
	replace, err := c.replacement.confirm(ctx, tenant, source.Header)
	if err != nil {
		return err
	}
	result, err := source.importInto(ctx, tenant.Client, replace, streams.Err)
	if err != nil {
		return err
	}
	tenant.RecordEvent(ctx, EventImported, "imported %s%s", terminal.FormatRecords(result.Records), result.inPlaceOf())
	return result.Print(streams, tenant, "imported into")
}

func (c *importCommand) runMerge(ctx context.Context, source *sourceFile, tenant *Tenant) error {
	streams := c.program.Streams
	merged, err := source.mergeInto(ctx, tenant.Client, streams.Err)
	if err != nil {
		return err
	}
	tenant.RecordEvent(ctx, EventImported, "added %s by a merge", terminal.FormatRecords(merged.Added))
	if streams.IsJSON() {
		return streams.PrintJSON(merged)
	}
	return streams.Printf("%s added to %s; %s skipped, as it already had them",
		terminal.FormatRecords(merged.Added), tenant.Name, terminal.FormatCount(merged.Skipped))
}
