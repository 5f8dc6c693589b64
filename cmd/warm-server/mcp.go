package main

import (
	"cmp"
	"errors"
	"os"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/mcp"
)

func mcpCommand() *cobra.Command {
	var directory string
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Offer a running server's handoff notes to an MCP client, over standard input and output",
		Long: "Offer a running server's handoff notes to an MCP client, over standard input and output.\n\n" +
			"It reads WARM_URL, WARM_API_KEY, WARM_TENANT_ID and WARM_CA_CERT of the tenant's Secret:\n" +
			"from the files in --binding-dir, or without one from variables.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if directory == "" && cmd.Flags().Changed("binding-dir") {
				return errors.New("--binding-dir must not be empty")
			}
			locate := func() (client.Config, error) {
				return client.ReadSecret(cmp.Or(directory, os.Getenv("WARM_BINDING_DIR")))
			}
			if _, err := locate(); err != nil {
				return err
			}
			return mcp.Relay(cmd.Context(), &sdk.StdioTransport{}, locate)
		},
	}
	cmd.Flags().StringVar(&directory, "binding-dir", "", "directory where the tenant's Secret is mounted (default: WARM_BINDING_DIR)")
	return cmd
}
