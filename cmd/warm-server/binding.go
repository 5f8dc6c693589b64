package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/internal/commands"
)

// A binding is a tenant's Secret, as files in a directory or as variables. It is how a subcommand finds a server.

const bindingFlag = "binding-dir"

// withBinding makes a command one that acts on a tenant of a running server.
func withBinding(cmd *cobra.Command) *cobra.Command {
	cmd.Long += "\n\nIt reads WARM_URL, WARM_API_KEY, WARM_TENANT_ID and WARM_CA_CERT of the tenant's Secret:\n" +
		"from the files in --binding-dir, or without one from variables."
	// Shared commands describe their flags in kubectl's style. This program's descriptions begin in lower case.
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Usage = strings.ToLower(flag.Usage[:1]) + flag.Usage[1:] })
	addBindingFlag(cmd)
	return cmd
}

func addBindingFlag(cmd *cobra.Command) {
	cmd.Flags().String(bindingFlag, "", "directory where the tenant's Secret is mounted (default: WARM_BINDING_DIR)")
}

// bindingDir is empty if the binding is in variables.
func bindingDir(cmd *cobra.Command) string {
	return cmp.Or(cmd.Flag(bindingFlag).Value.String(), os.Getenv("WARM_BINDING_DIR"))
}

func readBinding(cmd *cobra.Command) (client.Config, error) {
	if flag := cmd.Flag(bindingFlag); flag.Changed && flag.Value.String() == "" {
		return client.Config{}, errors.New("--binding-dir must not be empty")
	}
	return client.ReadSecret(bindingDir(cmd))
}

// connectToTenant is this program's commands.Program.Connect. The binding has one tenant and one key.
func connectToTenant(cmd *cobra.Command, _ string, _ commands.Access) (*commands.Tenant, error) {
	config, err := readBinding(cmd)
	if err != nil {
		return nil, err
	}
	if err := checkUnambiguous(config, bindingDir(cmd)); err != nil {
		return nil, err
	}
	config.Caller = localUser()
	config.ConnectTimeout = 30 * time.Second
	config.RequestTimeout = 5 * time.Minute
	server, err := client.New(config)
	if err != nil {
		return nil, err
	}
	info, err := server.Info(cmd.Context())
	if err != nil {
		server.Close()
		return nil, err
	}
	commandLine := func(command string) string { return "warm-server " + command }
	return &commands.Tenant{Client: server, Name: info.Tenant, ServerInfo: info, CommandLine: commandLine}, nil
}

// localUser returns the name of the user who runs this program. In a container, that may have only a number.
func localUser() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return "uid " + strconv.Itoa(os.Getuid())
}

// checkUnambiguous refuses settings that leave in doubt which tenant is meant, because an import may replace it.
func checkUnambiguous(config client.Config, directory string) error {
	_, isTenantSet := os.LookupEnv("WARM_TENANT_ID")
	if directory != "" {
		variables, _ := client.ReadSecret("") // they are only compared, so they need not be complete
		if variables.URL != "" && variables.URL != config.URL {
			return errVariableDiffers("WARM_URL", directory)
		}
		if variables.Tenant != "" && variables.Tenant != config.Tenant {
			return errVariableDiffers("WARM_TENANT_ID", directory)
		}
		_, err := os.Stat(filepath.Join(directory, "WARM_TENANT_ID"))
		isTenantSet = err == nil
	}
	if isTenantSet && config.Tenant == "" {
		return errors.New("WARM_TENANT_ID is empty; name the tenant, or leave it out for the key's own")
	}
	return nil
}

func errVariableDiffers(name, directory string) error {
	file := filepath.Join(directory, name)
	return fmt.Errorf("the variable %s differs from %s; unset it, or the binding directory", name, file)
}
