package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"
)

func newHealthcheckCommand() *cobra.Command {
	var server endpoint
	var path string
	cmd := &cobra.Command{
		Use:   "healthcheck",
		Short: "Exit 0 if the server with these flags answers 200, for images that have no curl",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return healthcheck(cmd.Context(), server, path) },
	}
	server.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&path, "path", "/readyz", "route to ask")
	return cmd
}

func healthcheck(ctx context.Context, server endpoint, path string) error {
	network, address := "tcp", server.bind
	if server.unixSocket != "" {
		network, address = "unix", server.unixSocket
	}
	scheme := "http"
	if server.tlsCert != "" {
		scheme = "https"
	}
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{
		// Dialling an address that stands for all interfaces reaches this machine.
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		},
		//nolint:gosec // as with the kubelet's probes, nothing secret is sent
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+"://localhost"+path, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", path, response.Status)
	}
	return nil
}
