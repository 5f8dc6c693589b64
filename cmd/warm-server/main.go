// Command warm-server is the vector engine that holds crews' memory.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/httpapi"
	"crewmemory.dev/warm-operator/engine/store/postgres"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal does not wait for the drain
	// WARM reloads on SIGHUP. This server notices changed files by itself, but the signal must not kill it.
	signal.Ignore(syscall.SIGHUP)
	ran, err := newRootCommand().ExecuteContextC(ctx)
	if err == nil {
		return
	}
	if isInterrupted := ctx.Err() != nil; isInterrupted && slices.Contains([]string{"backup", "restore"}, ran.Name()) {
		os.Exit(interruptedStatus)
	}
	if errors.Is(err, postgres.ErrTaken) {
		os.Exit(schemaTakenStatus)
	}
	os.Exit(1)
}

// newRootCommand returns the command that serves, with the subcommands below it.
func newRootCommand() *cobra.Command {
	var o options
	root := &cobra.Command{
		Use:   "warm-server",
		Short: "Durable, isolated vector memory for CrewAI crews",
		Long: "Durable, isolated vector memory for CrewAI crews.\n\n" +
			"Each flag can be set as a variable: --max-top-k is WARM_MAX_TOP_K.\n" +
			"WARM_API_KEY, which has no flag, is a key to every tenant.",
		Args:              cobra.NoArgs,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return readEnvironment(cmd) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.complete(cmd.Flags()); err != nil {
				return err
			}
			return serve(cmd.Context(), o)
		},
	}
	o.addFlags(root.Flags())
	program := commands.Program{Streams: terminal.Standard(), Connect: connectToTenant}
	root.AddCommand(
		newKeygenCommand(),
		newHealthcheckCommand(),
		newOpenAPICommand(),
		newBackupCommand(),
		newRestoreCommand(),
		newEraseCommand(),
		withBinding(newMCPCommand()),
		withBinding(withOutputFlag(commands.Runs(program), program.Streams)),
		withBinding(withOutputFlag(commands.Revert(program), program.Streams)),
		withBinding(withOutputFlag(commands.ForgetUser(program), program.Streams)),
		withBinding(commands.Export(program)),
		withBinding(commands.Import(program)),
		withBinding(commands.Undo(program)),
	)
	return root
}

func withOutputFlag(cmd *cobra.Command, streams *terminal.Streams) *cobra.Command {
	streams.AddOutputFlag(cmd.Flags())
	return cmd
}

func newOpenAPICommand() *cobra.Command {
	return &cobra.Command{
		Use:   "openapi",
		Short: "Print the description of the HTTP API",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(httpapi.OpenAPI)
			return err
		},
	}
}
