package cli

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// secretVariables are all that is taken from a Secret. Otherwise a Secret could set PATH on this machine.
var secretVariables = []string{
	"WARM_URL", "WARM_TENANT_ID", "WARM_API_KEY", "WARM_INPUT_DIM", "WARM_MAX_FETCH",
	"WARM_EMBEDDER_PROVIDER", "WARM_EMBEDDER_MODEL", "WARM_CA_CERT",
}

// replacedVariables must not be inherited. Clients ignore the others while WARM_BINDING_DIR is set.
var replacedVariables = append([]string{"WARM_BINDING_DIR"}, secretVariables...)

type envCommand struct {
	streams  *terminal.Streams
	kube     *kubeFlags
	port     uint16
	readOnly bool
}

func newEnvCommand(streams *terminal.Streams, kube *kubeFlags) *cobra.Command {
	c := &envCommand{streams: streams, kube: kube}
	cmd := &cobra.Command{
		Use:   "env TENANT [-- COMMAND [ARG...]]",
		Short: "Connect this machine to a tenant through a port-forward",
		Long: "Connect this machine to a tenant through a port-forward, with TLS still verified.\n\n" +
			"With a command, run it with the tenant's variables set. With none, print the variables,\n" +
			"which include the key, and keep forwarding until interrupted.",
		Example: `  kubectl warm env acme -- python crew.py
  kubectl warm env acme --read-only -- $SHELL`,
		Args: commands.ExpectArgs(oneArgBeforeDash),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args[0], args[1:]) },
	}
	cmd.Flags().Uint16Var(&c.port, "port", 0, "The local port (default: a free one)")
	cmd.Flags().BoolVar(&c.readOnly, "read-only", false, "Use the tenant's read-only key")
	return cmd
}

func oneArgBeforeDash(cmd *cobra.Command, args []string) error {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		args = args[:dash]
	}
	return cobra.ExactArgs(1)(cmd, args)
}

func (c *envCommand) run(ctx context.Context, tenant string, command []string) error {
	access := commands.ReadWrite
	if c.readOnly {
		access = commands.ReadOnly
	}
	conn, err := c.kube.connect(ctx, tenant, access)
	if err != nil {
		return err
	}
	defer conn.Close()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", c.port))
	if err != nil {
		return err
	}
	defer listener.Close()
	variables, err := variablesOf(conn.secret)
	if err != nil {
		return err
	}
	variables["WARM_URL"], err = localURL(ctx, conn.config, listener.Addr())
	if err != nil {
		return err
	}
	// An interrupt may be meant for the command alone, as at Python's prompt, so it does not stop forwarding.
	go c.forward(context.WithoutCancel(ctx), listener, conn.config.Dial)
	if len(command) > 0 {
		return c.runChild(command, variables)
	}
	if err := c.printVariables(variables); err != nil {
		return err
	}
	c.streams.Logf("Forwarding %s to %s until interrupted. "+
		"Set the variables in another shell, or add '-- COMMAND' to run one with them.",
		variables["WARM_URL"], conn.Name)
	<-ctx.Done()
	return nil
}

// forward copies bytes without reading them, so TLS runs all the way from the client to the engine.
func (c *envCommand) forward(ctx context.Context, listener net.Listener, dial engineclient.DialFunc) {
	for {
		local, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer local.Close()
			remote, err := dial(ctx, "", "")
			if err != nil {
				c.streams.Logf("Warning: cannot forward a connection: %v", err)
				return
			}
			defer remote.Close()
			splice(local, remote)
		}()
	}
}

func (c *envCommand) printVariables(variables map[string]string) error {
	if c.streams.IsJSON() {
		return c.streams.PrintJSON(variables)
	}
	var script strings.Builder
	for _, name := range replacedVariables {
		if value, isSet := variables[name]; isSet {
			fmt.Fprintf(&script, "export %s=%s\n", name, terminal.QuoteForShell(value))
		} else {
			fmt.Fprintf(&script, "unset %s\n", name)
		}
	}
	_, err := io.WriteString(c.streams.Out, script.String())
	return err
}

// runChild returns the command's exitStatus. It passes on only SIGTERM, because the terminal sends
// interrupts to the child itself.
func (c *envCommand) runChild(command []string, variables map[string]string) error {
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	child := exec.CommandContext(terminated, command[0], command[1:]...) //nolint:gosec // the user's own command line
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	child.Stdin, child.Stdout, child.Stderr = c.streams.In, c.streams.Out, c.streams.Err
	child.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(replacedVariables, name)
	})
	for name, value := range variables {
		child.Env = append(child.Env, name+"="+value)
	}
	err := child.Run()
	if child.ProcessState == nil {
		return err // it did not start
	}
	if status, ok := child.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitStatus(128 + int(status.Signal())) // as a shell reports it
	}
	return exitStatus(child.ProcessState.ExitCode())
}

// variablesOf refuses control codes, because no quoting that all shells read could keep them from the terminal.
func variablesOf(secret *corev1.Secret) (map[string]string, error) {
	variables := map[string]string{}
	for _, name := range secretVariables {
		value := strings.ReplaceAll(secretValue(secret, name), "\r\n", "\n")
		if oneLine := strings.ReplaceAll(value, "\n", ""); terminal.Escape(oneLine) != oneLine {
			return nil, fmt.Errorf("%s in Secret %s holds a control code, or is not UTF-8", name, secret.Name)
		}
		if value != "" {
			variables[name] = value
		}
	}
	return variables, nil
}

// localURL returns the URL of the forwarded port, with a host for which the engine's certificate is valid.
func localURL(ctx context.Context, config engineclient.Config, local net.Addr) (string, error) {
	inCluster, err := url.Parse(config.URL)
	if err != nil {
		return "", err
	}
	address, port, _ := net.SplitHostPort(local.String())
	for _, host := range []string{address, "localhost"} {
		config.URL = inCluster.Scheme + "://" + net.JoinHostPort(host, port)
		probe, err := engineclient.New(config)
		if err != nil {
			return "", err
		}
		_, err = probe.Info(ctx)
		probe.Close()
		if !errors.As(err, new(x509.HostnameError)) {
			return config.URL, err
		}
	}
	return "", fmt.Errorf("the engine's certificate covers %s but neither localhost nor 127.0.0.1, "+
		"so a client here could not verify it: add one of them to the certificate in the CrewMemory's "+
		"tls.secretRef. The other commands work as it is", inCluster.Hostname())
}
