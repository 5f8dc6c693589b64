// Command warm-server is the vector engine that holds crews' memory.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const maxTopKLimit = 10000

type options struct {
	bind, dataDir   string
	space           store.Space
	maxTopK         int
	apiKey          string
	keysFile        string
	tlsCert, tlsKey string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// WARM reloads on SIGHUP. Here changed files are noticed anyway, but the signal must not kill.
	signal.Ignore(syscall.SIGHUP)
	err := command().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "warm-server",
		Short: "Durable, isolated vector memory for CrewAI crews",
		Long: "Durable, isolated vector memory for CrewAI crews.\n\n" +
			"Each flag can be set as a variable: --max-top-k is WARM_MAX_TOP_K.\n" +
			"WARM_API_KEY, which has no flag, is a key to every tenant.",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.readEnvironment(cmd.Flags()); err != nil {
				return err
			}
			if err := o.validate(); err != nil {
				return err
			}
			return serve(cmd.Context(), o)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.bind, "bind", "127.0.0.1:8080", "address to listen on; port 0 picks a free one")
	flags.StringVar(&o.dataDir, "data-dir", "warm-data", "directory of the tenants' stores")
	flags.IntVar(&o.space.Dimension, "input-dim", 384, "length of every vector")
	flags.StringVar(&o.space.Model, "embedding-model", "client-supplied", "model of the vectors; a store made for another is refused")
	flags.StringVar(&o.space.Revision, "embedding-revision", "unversioned", "revision of that model")
	flags.IntVar(&o.maxTopK, "max-top-k", 100, "most results that one query may ask for")
	flags.StringVar(&o.keysFile, "keys-file", "", "JSON file of key hashes, reloaded when it changes")
	flags.StringVar(&o.tlsCert, "tls-cert", "", "PEM certificate, reloaded when it changes")
	flags.StringVar(&o.tlsKey, "tls-key", "", "PEM private key of --tls-cert")
	flags.Int("dim", 0, "accepted for WARM's users, and ignored")
	return cmd
}

func (o *options) readEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "WARM_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !flag.Changed {
			if err := flag.Value.Set(value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	})
	key, isSet := os.LookupEnv("WARM_API_KEY")
	// A header cannot carry white space at its ends, so a key that had some could never be sent.
	if o.apiKey = strings.TrimSpace(key); isSet && o.apiKey == "" {
		errs = append(errs, errors.New("WARM_API_KEY is set but empty"))
	}
	return errors.Join(errs...)
}

func (o *options) validate() error {
	switch {
	case o.apiKey == "" && o.keysFile == "":
		return errors.New("no credentials: set WARM_API_KEY, or pass --keys-file")
	case o.space.Dimension < 1 || o.space.Dimension > record.MaxDimension:
		return fmt.Errorf("--input-dim must be from 1 to %d", record.MaxDimension)
	case o.maxTopK < 1 || o.maxTopK > maxTopKLimit:
		return fmt.Errorf("--max-top-k must be from 1 to %d", maxTopKLimit)
	case (o.tlsCert == "") != (o.tlsKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	}
	return nil
}
