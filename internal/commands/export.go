package commands

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// exportResult describes a file that has been written completely.
type exportResult struct {
	Store   string `json:"store"`
	Records int64  `json:"records"`
	Size    int64  `json:"size"`
}

// Export returns the command that saves a tenant to a file.
func Export(p Program) *cobra.Command {
	return &cobra.Command{
		Use:   p.use("export", "FILE"),
		Short: "Save a tenant to a file on this machine",
		Long: "Save a tenant to a file on this machine, or with - to standard output.\n\n" +
			"It is a snapshot, taken while the tenant serves. " +
			"An older file is replaced only once the new one is whole.",
		Args: p.expectFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, args := p.splitArgs(args)
			return runExport(cmd, p, name, args[0])
		},
	}
}

func runExport(cmd *cobra.Command, p Program, name, path string) error {
	if path == standardStream && p.Streams.IsJSON() {
		return errors.New("standard output cannot take both the export and JSON: name a file")
	}
	file, err := createDestination(path, p.Streams.Out)
	if err != nil {
		return err
	}
	defer file.close()
	tenant, err := p.Connect(cmd, name, PreferReadOnly)
	if err != nil {
		return err
	}
	defer tenant.Close()
	result, err := exportTo(cmd.Context(), file, tenant.Client, p.Streams.Err)
	if err != nil {
		return err
	}
	// The result goes to standard error too, and comes before any warning about the event.
	defer tenant.RecordEvent(cmd.Context(), EventExported, "exported %s", terminal.FormatRecords(result.Records))
	if p.Streams.IsJSON() {
		return p.Streams.PrintJSON(result)
	}
	// Standard output may hold the export itself.
	p.Streams.Logf("%s (%s) exported from %s",
		terminal.FormatRecords(result.Records), terminal.FormatBytes(result.Size), tenant.Name)
	return nil
}

// exportTo copies the tenant's export to a file, and shows its progress on stderr.
func exportTo(ctx context.Context, file *destination, server *client.Client, stderr io.Writer) (exportResult, error) {
	export, err := server.Export(ctx)
	if client.Status(err) == http.StatusNotFound {
		return exportResult{}, fmt.Errorf("there is nothing to export: %w", err)
	}
	if err != nil {
		return exportResult{}, fmt.Errorf("export: %w", client.WithoutURL(err))
	}
	defer export.Close()
	progress := terminal.NewProgress(stderr, "Exporting", export.Header.Size())
	defer progress.End()
	size, err := io.Copy(io.MultiWriter(file.out, progress), export)
	if err == nil {
		err = file.commit()
	}
	if err != nil {
		return exportResult{}, fmt.Errorf("export: %w", err)
	}
	return exportResult{Store: export.Header.StoreID, Records: export.Records(), Size: size}, nil
}
