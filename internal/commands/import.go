package commands

import (
	"github.com/spf13/cobra"
)

// Import returns the command that loads an export file into a tenant.
func Import(p Program) *cobra.Command {
	var replacement *Replacement
	cmd := &cobra.Command{
		Use:   p.use("import", "FILE"),
		Short: "Load an export file into a tenant, all or nothing",
		Long:  "Load an export file, or with - standard input, into a tenant, all or nothing.",
		Args:  p.expectFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, args := p.splitArgs(args)
			return runImport(cmd, p, name, args[0], replacement)
		},
	}
	replacement = AddReplaceFlags(cmd.Flags(), p)
	return cmd
}

func runImport(cmd *cobra.Command, p Program, name, path string, replacement *Replacement) error {
	ctx := cmd.Context()
	if err := replacement.CheckCanAsk(); err != nil {
		return err
	}
	tenant, err := p.Connect(cmd, name, ReadWrite)
	if err != nil {
		return err
	}
	defer tenant.Close()
	source, err := openSource(ctx, path, p.Streams.In)
	if err != nil {
		return err
	}
	defer source.Close()
	replace, err := replacement.Confirm(ctx, tenant, source.Header)
	if err != nil {
		return err
	}
	result, err := source.ImportInto(ctx, tenant.Client, replace, p.Streams.Err)
	if err != nil {
		return err
	}
	return result.Print(p.Streams, tenant, "imported into")
}
