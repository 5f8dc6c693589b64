package main

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/auth"
)

func newKeygenCommand() *cobra.Command {
	var key auth.Key
	var scopes []string
	var days int
	var path string
	cmd := &cobra.Command{
		Use:   "keygen --id ID --tenants a,b",
		Short: "Make an API key: print its token, and add its hash to a keys file",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			token := auth.NewToken(key.ID)
			key.Hash = auth.Hash(token)
			for _, scope := range scopes {
				key.Scopes = append(key.Scopes, auth.Scope(scope))
			}
			if cmd.Flags().Changed("expires-in-days") {
				if err := checkRange("expires-in-days", days, 1, 36500); err != nil {
					return err
				}
				key.ExpiresAt = new(time.Now().AddDate(0, 0, days).Unix())
			}
			if err := saveKey(cmd, key, path); err != nil {
				return err
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), token)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&key.ID, "id", "", "name of the key: 1 to 32 letters, digits, _ or -")
	flags.StringSliceVar(&key.Tenants, "tenants", nil, "tenants that it reaches, or '*' for all")
	flags.StringSliceVar(&scopes, "scopes", []string{"read", "write"}, "any of read, write, metrics and admin")
	flags.IntVar(&days, "expires-in-days", 0, "how long it works (default: for ever)")
	flags.StringVar(&path, "keys-file", "", "file to add it to; without one, its entry goes to standard error")
	return cmd
}

// saveKey adds the key to a keys file or, if there is none, prints its entry on standard error.
func saveKey(cmd *cobra.Command, key auth.Key, path string) error {
	if err := key.Validate(); err != nil {
		return err
	}
	if path != "" {
		return auth.AddToFile(path, key)
	}
	entry, err := json.Marshal(key)
	cmd.PrintErrln(string(entry))
	return err
}
