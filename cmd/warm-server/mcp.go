package main

import (
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/mcp"
)

func newMCPCommand() *cobra.Command {
	const summary = "Offer a running server's handoff notes to an MCP client, over standard input and output"
	return &cobra.Command{
		Use:   "mcp",
		Short: summary,
		Long:  summary + ".",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The relay reads the binding again as it runs. A bad one must fail at the start.
			if _, err := readBinding(cmd); err != nil {
				return err
			}
			readConfig := func() (client.Config, error) { return readBinding(cmd) }
			return mcp.Relay(cmd.Context(), &sdk.StdioTransport{}, readConfig)
		},
	}
}
