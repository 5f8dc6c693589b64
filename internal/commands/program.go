// Package commands holds what kubectl-warm and warm-server both offer. It imports nothing of Kubernetes.
//
// A command is one file, with a function from a Program to a *cobra.Command. Each program describes
// itself in a Program, and adds the commands to its root.
package commands

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"crewmemory.dev/warm-operator/internal/terminal"
)

// Program is all that differs between the programs.
type Program struct {
	Streams *terminal.Streams
	// TakesTenant is true if each command's first argument is the tenant. Otherwise WARM_TENANT_ID names it.
	TakesTenant bool
	// Confirms is true if replacing or erasing a store needs a confirmation, or --yes. A revert always does.
	Confirms bool
	// Connect returns a Tenant whose key has been accepted. The name is empty unless TakesTenant is true.
	Connect func(cmd *cobra.Command, name string, access Access) (*Tenant, error)
}

// Access says which of a tenant's keys a command needs. A program that has only one key ignores it.
type Access int

const (
	// ReadWrite is for a command that changes the tenant.
	ReadWrite Access = iota
	// ReadOnly fails if the tenant has no read-only key.
	ReadOnly
	// PreferReadOnly falls back to the read-write key if there is no read-only key that the user may have.
	PreferReadOnly
)

// use returns a command's usage line.
func (p Program) use(command, args string) string {
	if p.TakesTenant {
		return command + " TENANT " + args
	}
	return command + " " + args
}

// expectOneArg checks that there is one argument besides the tenant, or none if it is optional.
func (p Program) expectOneArg(isOptional bool) cobra.PositionalArgs {
	most := 1
	if p.TakesTenant {
		most++
	}
	if isOptional {
		return ExpectArgs(cobra.RangeArgs(most-1, most))
	}
	return ExpectArgs(cobra.ExactArgs(most))
}

// expectFile checks that the one argument besides the tenant is a file.
func (p Program) expectFile(cmd *cobra.Command, args []string) error {
	err := p.expectOneArg(false)(cmd, args)
	if err != nil && !p.TakesTenant {
		return errors.New("name one file, or - for a pipe; the tenant is WARM_TENANT_ID")
	}
	return err
}

// splitArgs separates the tenant's name from the other arguments.
func (p Program) splitArgs(args []string) (tenant string, rest []string) {
	if p.TakesTenant {
		return args[0], args[1:]
	}
	return "", args
}

// addYesFlag adds --yes if the program asks for confirmations. Otherwise the answer is always yes.
func (p Program) addYesFlag(flags *pflag.FlagSet, yes *bool) {
	if p.Confirms {
		terminal.AddYesFlag(flags, yes)
	} else {
		*yes = true
	}
}

// afterAsking is the part of a flag's description that promises a confirmation.
func (p Program) afterAsking() string {
	if p.Confirms {
		return ", after asking"
	}
	return ""
}

// ExpectArgs wraps one of cobra's checks, so that its error says what the arguments are.
func ExpectArgs(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if check(cmd, args) != nil {
			program := cmd.Parent().CommandPath()
			return fmt.Errorf("expected '%s %s'; see '%s --help'", program, cmd.Use, cmd.CommandPath())
		}
		return nil
	}
}
