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

	engineclient "crewmemory.dev/warm-operator/engine/client"
)

// secretVariables are all that is taken from a Secret, which could otherwise set PATH on the laptop.
var secretVariables = []string{
	"WARM_URL", "WARM_TENANT_ID", "WARM_API_KEY", "WARM_INPUT_DIM", "WARM_MAX_FETCH",
	"WARM_EMBEDDER_PROVIDER", "WARM_EMBEDDER_MODEL", "WARM_CA_CERT",
}

// replacedVariables must not be inherited. Clients ignore the others while there is a WARM_BINDING_DIR.
var replacedVariables = append([]string{"WARM_BINDING_DIR"}, secretVariables...)

type envOptions struct {
	port     uint16
	readOnly bool
}

func (p *plugin) envCommand() *cobra.Command {
	var o envOptions
	cmd := &cobra.Command{
		Use:   "env TENANT [-- COMMAND [ARG...]]",
		Short: "Connect this machine to a tenant through a port-forward",
		Long: "Connect this machine to a tenant through a port-forward, with TLS still verified.\n\n" +
			"With a command, run it with the tenant's variables set. With none, print the variables,\n" +
			"which include the key, and keep forwarding until interrupted.",
		Example: `  kubectl warm env acme -- python crew.py
  kubectl warm env acme --read-only -- $SHELL`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash != -1 || len(args) != 1) {
				return usageError(cmd)
			}
			return p.env(cmd.Context(), args[0], args[1:], o)
		},
	}
	cmd.Flags().Uint16Var(&o.port, "port", 0, "The local port (default: a free one)")
	cmd.Flags().BoolVar(&o.readOnly, "read-only", false, "Use the tenant's read-only key")
	return cmd
}

func (p *plugin) env(ctx context.Context, tenant string, command []string, o envOptions) error {
	wanted := readWrite
	if o.readOnly {
		wanted = readOnly
	}
	engine, err := p.connect(ctx, tenant, wanted)
	if err != nil {
		return err
	}
	defer engine.Close()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", o.port))
	if err != nil {
		return err
	}
	defer listener.Close()
	variables, err := engine.localVariables(ctx, listener.Addr())
	if err != nil {
		return err
	}
	// An interrupt may be meant for the command alone, as at Python's prompt.
	go p.forward(context.WithoutCancel(ctx), listener, engine)
	if len(command) > 0 {
		return p.runWith(variables, command)
	}
	if err := p.printVariables(variables); err != nil {
		return err
	}
	p.remark("Forwarding %s to %s until interrupted. Set the variables in another shell, or add '-- COMMAND' to run one with them.",
		variables["WARM_URL"], engine.name)
	<-ctx.Done()
	return nil
}

// forward passes bytes on unread, so TLS runs from the client to the engine.
func (p *plugin) forward(ctx context.Context, listener net.Listener, engine *connection) {
	for {
		local, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer local.Close()
			remote, err := engine.config.Dial(ctx, "", "")
			if err != nil {
				p.remark("Warning: cannot forward a connection: %v", err)
				return
			}
			defer remote.Close()
			splice(local, remote)
		}()
	}
}

func (c *connection) localVariables(ctx context.Context, local net.Addr) (map[string]string, error) {
	variables := map[string]string{}
	for _, name := range secretVariables {
		value := strings.ReplaceAll(c.setting(name), "\r\n", "\n")
		// No quoting that every shell reads could keep these from the terminal.
		if oneLine := strings.ReplaceAll(value, "\n", ""); escapeText(oneLine) != oneLine {
			return nil, fmt.Errorf("%s in Secret %s holds a control code, or is not UTF-8", name, c.secret.Name)
		} else if value != "" {
			variables[name] = value
		}
	}
	var err error
	variables["WARM_URL"], err = c.localURL(ctx, local)
	return variables, err
}

// localURL names the forwarded port by a host for which the engine's certificate is valid.
func (c *connection) localURL(ctx context.Context, local net.Addr) (string, error) {
	inCluster, err := url.Parse(c.config.URL)
	if err != nil {
		return "", err
	}
	address, port, _ := net.SplitHostPort(local.String())
	for _, host := range []string{address, "localhost"} {
		config := c.config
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
	return "", fmt.Errorf("the engine's certificate covers %s but neither localhost nor 127.0.0.1, so a client here could not verify it: "+
		"add one of them to the certificate in the CrewMemory's tls.secretRef. The other commands work as it is", inCluster.Hostname())
}

func (p *plugin) printVariables(variables map[string]string) error {
	if p.format == formatJSON {
		return p.printJSON(variables)
	}
	var script strings.Builder
	for _, name := range replacedVariables {
		if value, isSet := variables[name]; isSet {
			fmt.Fprintf(&script, "export %s=%s\n", name, quoteForShell(value))
		} else {
			fmt.Fprintf(&script, "unset %s\n", name)
		}
	}
	_, err := io.WriteString(p.Out, script.String())
	return err
}

// runWith returns the command's exit status. The terminal sends it interrupts itself.
func (p *plugin) runWith(variables map[string]string, command []string) error {
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	child := exec.CommandContext(terminated, command[0], command[1:]...) //nolint:gosec // it is the user's own command line
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	child.Stdin, child.Stdout, child.Stderr = p.In, p.Out, p.Err
	child.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(replacedVariables, name)
	})
	for name, value := range variables {
		child.Env = append(child.Env, name+"="+value)
	}
	if err := child.Run(); child.ProcessState == nil {
		return err
	}
	if status, ok := child.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitStatus(128 + int(status.Signal())) // as a shell reports it
	}
	return exitStatus(child.ProcessState.ExitCode())
}
