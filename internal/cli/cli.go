// Package cli is the kubectl plugin: how it reaches a cluster and a tenant, and the commands that only it has.
// The commands that warm-server offers too are in package commands.
//
// Each command is one file, with a type that holds its flags and what it needs. Text from a store or
// from the cluster is untrusted, so it is printed only through package terminal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"

	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// PodAccess reaches into pods through the API server. Tests replace it, because they have no kubelet.
type PodAccess struct {
	// Dial connects to a port of a pod.
	Dial func(config *rest.Config, pod *corev1.Pod, port int32) (net.Conn, error)
	// FollowLog returns what a pod's container prints, until it ends.
	FollowLog func(ctx context.Context, config *rest.Config, pod *corev1.Pod, container string) (io.ReadCloser, error)
}

// exitStatus is an error that ends the plugin with no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Run runs one command line, and returns its exit status.
func Run(ctx context.Context, args []string, streams *terminal.Streams, pods PodAccess) int {
	root := newRootCommand(streams, pods)
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if meta.IsNoMatchError(err) {
		err = fmt.Errorf("warm-operator is not installed in this cluster: %w", err)
	}
	streams.Logf("error: %v", err)
	return 1
}

func newRootCommand(streams *terminal.Streams, pods PodAccess) *cobra.Command {
	root := &cobra.Command{
		Use:               "kubectl-warm",
		Short:             "Inspect and manage crews' memory",
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl warm"},
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		// Suggestions take several lines, and an error is printed on one.
		DisableSuggestions: true,
	}
	root.SetOut(streams.Out)
	root.SetErr(streams.Err)
	streams.AddOutputFlag(root.PersistentFlags())
	kube := addKubeFlags(root.PersistentFlags(), streams, pods)

	program := commands.Program{
		Streams:     streams,
		TakesTenant: true,
		Confirms:    true,
		Connect: func(cmd *cobra.Command, name string, access commands.Access) (*commands.Tenant, error) {
			conn, err := kube.connect(cmd.Context(), name, access)
			if err != nil {
				return nil, err
			}
			return conn.Tenant, nil
		},
	}
	root.AddCommand(
		newStatusCommand(streams, kube),
		newVersionCommand(streams, kube),
		newCompletionCommand(streams),
		newStartEmptyCommand(streams, kube),
		newPurgeCommand(streams, kube),
		newEnvCommand(streams, kube),
		newTreeCommand(streams, kube),
		newListCommand(streams, kube),
		newSearchCommand(streams, kube),
		newForgetCommand(streams, kube),
		newRotateKeyCommand(streams, kube),
		newBackupCommand(streams, kube),
		newBackupsCommand(streams, kube),
		newRestoreCommand(streams, kube),
		withExamples(commands.Runs(program), "kubectl warm runs acme", "kubectl warm runs acme RUN"),
		withExamples(commands.Revert(program),
			"kubectl warm revert acme RUN",
			"kubectl warm revert acme --since 2h --dry-run"),
		withExamples(commands.Export(program),
			"kubectl warm export acme acme.warm",
			"kubectl warm export acme - | kubectl warm import acme - --context other"),
		withExamples(commands.Import(program),
			"kubectl warm import acme acme.warm",
			"gunzip < acme.warm.gz | kubectl warm import acme - --replace --yes"),
		withExamples(commands.Undo(program), "kubectl warm undo acme", "kubectl warm undo acme --list"),
	)
	addCompletions(root, kube)
	return root
}

func withExamples(cmd *cobra.Command, examples ...string) *cobra.Command {
	cmd.Example = "  " + strings.Join(examples, "\n  ")
	return cmd
}
