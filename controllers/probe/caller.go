package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	callTimeout = 5 * time.Second
	// dialTimeout is short because a new Service can drop packets for its first second.
	dialTimeout = time.Second
)

// Caller points the engine's client at single pods, or at the Service.
//
// The operator's key is sent only after the peer has shown the CrewMemory's certificate,
// so a pod cannot collect it by copying the engine's labels.
type Caller struct {
	// URL is the Service's, whose name the certificate has.
	URL         string
	Token       string
	Certificate []byte
	Dial        client.DialFunc
}

// call runs one method of the client against the engine at address.
func call[Reply any](
	ctx context.Context, c Caller, address string, method func(*client.Client, context.Context) (Reply, error),
) (reply Reply, err error) {
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return c.Dial(ctx, network, address)
	}
	engine, err := client.New(client.Config{URL: c.URL, APIKey: c.Token, CACert: c.Certificate, Dial: dial})
	if err != nil {
		return reply, err
	}
	defer engine.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return method(engine, ctx)
}

// EraseTenant has the engine at address erase a tenant.
func (c Caller) EraseTenant(ctx context.Context, address, tenant, storeID string) error {
	_, err := call(ctx, c, address, func(engine *client.Client, ctx context.Context) (struct{}, error) {
		return struct{}{}, engine.EraseTenant(ctx, tenant, storeID)
	})
	return err
}

// CheckDatabase returns nil unless the engine at address says that it cannot use its database.
func (c Caller) CheckDatabase(ctx context.Context, address string) error {
	_, err := call(ctx, c, address, (*client.Client).Readiness)
	problem, hasAnswered := errors.AsType[*wire.Problem](err)
	if !hasAnswered || problem.Detail == "" || problem.Detail == "starting" || problem.Detail == "stopping" {
		return nil
	}
	if strings.HasPrefix(problem.Detail, wire.SchemaTakenPrefix) {
		return kube.Stalled(v1alpha1.ReasonSchemaTaken, "%s; name another storage.postgres.schema or, "+
			"to take this one over, set storage.postgres.takeOverFrom to its owner", problem.Detail)
	}
	return databaseUnavailable(problem.Detail)
}

func databaseUnavailable(cause string) error {
	return kube.Waiting(v1alpha1.ReasonDatabaseUnavailable,
		"%s; check PostgreSQL, the URI in storage.postgres.secretRef and any CA in caSecretRef; "+
			"the pod's log has more", cause)
}

// hasStaleMounts reports whether a call failed because the engine has old keys or another certificate.
func hasStaleMounts(err error) bool {
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return isUntrusted || client.Status(err) == http.StatusUnauthorized
}

// RootCause drops the outer errors of a call. They hold ephemeral ports, so every attempt would rewrite the status.
func RootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
