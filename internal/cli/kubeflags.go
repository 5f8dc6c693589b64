package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// kubeFlags are kubectl's flags, which choose a cluster, a user and a namespace.
type kubeFlags struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
	streams   *terminal.Streams
	pods      PodAccess
}

func addKubeFlags(flags *pflag.FlagSet, streams *terminal.Streams, pods PodAccess) *kubeFlags {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	k := &kubeFlags{rules: rules, streams: streams, pods: pods}
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(&k.overrides, flags, names)
	flags.StringVar(&k.rules.ExplicitPath, "kubeconfig", "", "Path to the kubeconfig file to use")
	return k
}

// cluster reads the kubeconfig. It must be called after the flags are parsed.
func (k *kubeFlags) cluster() (cluster, error) { return k.clusterWithin(0) }

// clusterWithin limits the time of each request, unless --request-timeout does. A timeout of 0 means no limit.
func (k *kubeFlags) clusterWithin(timeout time.Duration) (cluster, error) {
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(k.rules, &k.overrides)
	config, err := kubeconfig.ClientConfig()
	if err != nil {
		return cluster{}, err
	}
	config.WarningHandler = warningPrinter{k.streams}
	config.Timeout = cmp.Or(config.Timeout, timeout)
	namespace, _, err := kubeconfig.Namespace()
	if err != nil {
		return cluster{}, err
	}
	scheme := runtime.NewScheme()
	err = errors.Join(
		corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme), batchv1.AddToScheme(scheme),
		authenticationv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme),
	)
	if err != nil {
		return cluster{}, err
	}
	api, err := client.New(config, client.Options{Scheme: scheme})
	return cluster{
		Client: api, config: config, pods: k.pods, streams: k.streams, namespace: namespace, flags: k.clusterFlags(),
	}, err
}

// connect is for a command that needs the cluster only to reach a tenant.
func (k *kubeFlags) connect(ctx context.Context, tenant string, access commands.Access) (*connection, error) {
	c, err := k.cluster()
	if err != nil {
		return nil, err
	}
	return connect(ctx, c, tenant, access)
}

// clusterFlags returns the flags that take another command to the same cluster, quoted for a shell.
func (k *kubeFlags) clusterFlags() []string {
	var flags []string
	if path := k.rules.ExplicitPath; path != "" {
		flags = append(flags, "--kubeconfig", terminal.QuoteForShell(path))
	}
	if name := k.overrides.CurrentContext; name != "" {
		flags = append(flags, "--context", terminal.QuoteForShell(name))
	}
	return flags
}

// warningPrinter shows the API server's warnings, as kubectl does.
type warningPrinter struct{ streams *terminal.Streams }

func (w warningPrinter) HandleWarningHeader(_ int, _, text string) {
	w.streams.Logf("Warning: %s", text)
}
