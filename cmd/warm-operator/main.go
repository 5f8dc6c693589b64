// Command warm-operator turns CrewMemory and MemoryTenant resources into engines and Secrets.
package main

import (
	"errors"
	"flag"
	"log/slog"
	"net"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"crewmemory.dev/warm-operator/controllers"
)

func main() {
	log := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, nil))
	ctrl.SetLogger(log)
	klog.SetLogger(log)
	if err := run(); err != nil {
		log.Error(err, "the operator stopped")
		os.Exit(1)
	}
}

func run() error {
	engineImage := flag.String("engine-image", "", "warm-server image of a new CrewMemory that names none (required)")
	probeAddress := flag.String("health-probe-bind-address", ":8081", "address of /healthz and /readyz")
	flag.Parse()
	if *engineImage == "" {
		return errors.New("--engine-image is required")
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	manager, err := controllers.NewManager(ctx, config, ctrl.Options{
		HealthProbeBindAddress: *probeAddress,
		Metrics:                metrics.Options{BindAddress: "0"},
		// During an upgrade two operators run, and each would make its own key for a new tenant.
		LeaderElection:                true,
		LeaderElectionID:              "warm-operator.crewmemory.dev",
		LeaderElectionReleaseOnCancel: true,
	}, controllers.Options{EngineImage: *engineImage, Dial: new(net.Dialer).DialContext})
	if err != nil {
		return err
	}
	if err := errors.Join(manager.AddHealthzCheck("ping", healthz.Ping), manager.AddReadyzCheck("ping", healthz.Ping)); err != nil {
		return err
	}
	return manager.Start(ctx)
}
