package controllers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"crewmemory.dev/warm-operator/test/enginetest"
)

var (
	// admin reads past any cache.
	admin client.Client
	// operator is how the running reconcilers see the cluster.
	operator cluster
	// routes stands in for the cluster's network. It maps a pod's or Service's address to an engine's.
	routes sync.Map
)

func TestMain(m *testing.M) {
	os.Exit(enginetest.Main(func() int {
		code, err := runWithOperator(m)
		if err != nil {
			fmt.Fprintln(os.Stderr, strings.TrimSpace(err.Error()), "\n(make test provides kube-apiserver and etcd)")
			return 1
		}
		return code
	}))
}

func runWithOperator(m *testing.M) (code int, err error) {
	ctrl.SetLogger(logr.Discard())
	environment := &envtest.Environment{
		CRDDirectoryPaths: []string{"../config/crd/bases"}, ErrorIfCRDPathMissing: true, UseExistingCluster: new(false),
	}
	// Without this the API server needs a default route.
	environment.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1")
	config, err := environment.Start()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, environment.Stop()) }()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	options := Options{EngineImage: "warm-server:test", Dial: dial}
	manager, err := NewManager(ctx, config, ctrl.Options{Metrics: metrics.Options{BindAddress: "0"}}, options)
	if err != nil {
		return 0, err
	}
	if admin, err = client.New(config, client.Options{Scheme: manager.GetScheme()}); err != nil {
		return 0, err
	}
	operator = newCluster(manager, options)
	stopped := make(chan error, 1)
	go func() { stopped <- manager.Start(ctx) }()
	code = m.Run()
	cancel()
	return code, <-stopped
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	target, found := routes.Load(address)
	if !found {
		return nil, errors.New("no route")
	}
	return new(net.Dialer).DialContext(ctx, network, target.(string))
}
