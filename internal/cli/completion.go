package cli

import (
	"context"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// completerName is the program that kubectl runs to complete 'kubectl warm'.
const completerName = "kubectl_complete-warm"

// completionTimeout keeps a cluster that does not answer from freezing the shell.
const completionTimeout = 3 * time.Second

// Args returns the arguments for Run. Through a link named kubectl_complete-warm, they are the words to complete.
func Args(argv []string) []string {
	if strings.TrimSuffix(filepath.Base(argv[0]), ".exe") == completerName {
		return append([]string{cobra.ShellCompRequestCmd}, argv[1:]...)
	}
	return argv[1:]
}

func newCompletionCommand(streams *terminal.Streams) *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish|powershell",
		Short: "Print the script with which a shell completes kubectl-warm",
		Long: "Print the script with which a shell completes kubectl-warm.\n\n" +
			"'kubectl warm' needs kubectl's own script, and a link to the plugin named " + completerName + ".",
		Example: `  source <(kubectl-warm completion bash)
  ln -s kubectl-warm "$(dirname "$(command -v kubectl-warm)")/` + completerName + `"`,
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      commands.ExpectArgs(cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs)),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root := cmd.Root(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(streams.Out, true)
			case "zsh":
				return root.GenZshCompletion(streams.Out)
			case "fish":
				return root.GenFishCompletion(streams.Out, true)
			default:
				return root.GenPowerShellCompletionWithDesc(streams.Out)
			}
		},
	}
}

// addCompletions goes by the words of each usage line and by the names of flags, so a new command needs no code here.
func addCompletions(root *cobra.Command, kube *kubeFlags) {
	tenants := completeNames(kube, v1alpha1.GroupVersion.WithKind("MemoryTenantList"))
	crews := completeNames(kube, v1alpha1.GroupVersion.WithKind("CrewMemoryList"))
	namespaces := completeNames(kube, corev1.SchemeGroupVersion.WithKind("NamespaceList"))
	byWord := map[string]cobra.CompletionFunc{
		"TENANT": tenants, "CREWMEMORY": crews, "RUN": completeRuns(kube), "FILE": completeFiles, "--": completeFiles,
	}
	byFlag := map[string]cobra.CompletionFunc{
		"tenant": tenants, "from-tenant": tenants, "crewmemory": crews, "from-crewmemory": crews, "all-tenants": crews,
		"namespace": namespaces, "from-namespace": namespaces, "context": completeContexts(kube),
		"output": completeAmong("json", "wide"), "kind": completeAmong("memory", "knowledge", "document"),
	}
	for _, cmd := range append([]*cobra.Command{root}, root.Commands()...) {
		for flag, complete := range byFlag {
			_ = cmd.RegisterFlagCompletionFunc(flag, complete) // it fails for a flag that is absent, or inherited
		}
		if cmd != root && cmd.ValidArgs == nil && cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = completeByUsage(byWord)
		}
	}
}

func completeByUsage(byWord map[string]cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if words := strings.Fields(cmd.Use)[1:]; len(args) < len(words) {
			if complete := byWord[strings.Trim(words[len(args)], "[]")]; complete != nil {
				return complete(cmd, args, typed)
			}
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

func completeFiles(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}

func completeAmong(choices ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		var matches []string
		for _, choice := range choices {
			if strings.HasPrefix(choice, typed) {
				matches = append(matches, terminal.Escape(choice))
			}
		}
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

func completeContexts(kube *kubeFlags) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		var names []string
		if config, err := kube.rules.Load(); err == nil {
			names = slices.Sorted(maps.Keys(config.Contexts))
		}
		return completeAmong(names...)(cmd, args, typed)
	}
}

// completeFromCluster offers nothing after an error, because a shell has nowhere to show one.
func completeFromCluster(
	kube *kubeFlags, find func(ctx context.Context, c cluster, args []string) []string,
) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		var names []string
		if c, err := kube.clusterWithin(completionTimeout); err == nil {
			names = find(cmd.Context(), c, args)
		}
		return completeAmong(names...)(cmd, args, typed)
	}
}

func completeNames(kube *kubeFlags, listKind schema.GroupVersionKind) cobra.CompletionFunc {
	return completeFromCluster(kube, func(ctx context.Context, c cluster, _ []string) (names []string) {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(listKind)
		_ = c.List(ctx, &list, client.InNamespace(c.namespace)) // the list then stays empty
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
		return names
	})
}

// plainWord matches what no shell would expand. Any client can choose a run's id.
var plainWord = regexp.MustCompile(`^\w[\w.-]*$`)

// completeRuns offers the newest runs of the tenant that the first argument names.
func completeRuns(kube *kubeFlags) cobra.CompletionFunc {
	return completeFromCluster(kube, func(ctx context.Context, c cluster, args []string) (ids []string) {
		ctx, cancel := context.WithTimeout(ctx, completionTimeout)
		defer cancel()
		conn, err := connect(ctx, c, args[0], commands.PreferReadOnly)
		if err != nil {
			return nil
		}
		defer conn.Close()
		page, _ := conn.Runs(ctx, 0, "") // the page then stays empty
		for _, run := range page.Runs {
			if plainWord.MatchString(run.ID) {
				ids = append(ids, run.ID)
			}
		}
		return ids
	})
}
