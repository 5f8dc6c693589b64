package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

type rotateKeyCommand struct {
	streams *terminal.Streams
	kube    *kubeFlags
	// overlap is nil if the one in the spec is to be used.
	overlap *metav1.Duration
	wait    bool
	timeout time.Duration
}

// rotation is a change of a tenant's spec.key.
type rotation struct {
	// tenant is the last version that was read.
	tenant        *v1alpha1.MemoryTenant
	before, after v1alpha1.Key
}

func newRotateKeyCommand(streams *terminal.Streams, kube *kubeFlags) *cobra.Command {
	c := &rotateKeyCommand{streams: streams, kube: kube}
	cmd := &cobra.Command{
		Use:   "rotate-key TENANT",
		Short: "Replace a tenant's key, and wait until the new one works",
		Example: `  kubectl warm rotate-key acme
  kubectl warm rotate-key acme --overlap 0s   # the key has leaked: revoke it`,
		Args: commands.ExpectArgs(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args[0]) },
	}
	cmd.Flags().Func("overlap", "The `duration` for which old keys keep working; 0s revokes them "+
		"(default: the tenant's spec.key.overlap, or 24h)", c.setOverlap)
	cmd.Flags().BoolVar(&c.wait, "wait", true, "Wait until the new key works")
	cmd.Flags().DurationVar(&c.timeout, "timeout", 5*time.Minute, "How long to wait; 0 is without end")
	return cmd
}

func (c *rotateKeyCommand) setOverlap(value string) error {
	overlap, err := time.ParseDuration(value)
	if err != nil {
		return errors.New("give it in h, m and s, such as 168h or 1h30m")
	}
	c.overlap = &metav1.Duration{Duration: overlap}
	return nil
}

func (c *rotateKeyCommand) run(ctx context.Context, name string) error {
	cluster, err := c.kube.cluster()
	if err != nil {
		return err
	}
	var r rotation
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		r, err = c.request(ctx, cluster, name)
		return err
	})
	if err != nil {
		return err
	}
	if c.wait {
		r.tenant, err = awaitKeyGeneration(ctx, cluster, r, c.timeout)
	}
	// Only a shorter overlap is taken back. Lowering a longer one again would cut this rotation's short.
	isRestored := false
	if c.wait && err == nil && r.after.OverlapOrDefault() < r.before.OverlapOrDefault() {
		err = retry.RetryOnConflict(retry.DefaultRetry, func() error { return restoreOverlap(ctx, cluster, r) })
		isRestored = err == nil
	}
	if !isRestored {
		c.warnOfChangedOverlap(r)
	}
	if err != nil {
		return err
	}
	return c.print(r)
}

// request raises the key's generation in the tenant's spec, which the operator then acts on.
func (c *rotateKeyCommand) request(ctx context.Context, cluster cluster, name string) (rotation, error) {
	tenant := &v1alpha1.MemoryTenant{}
	if err := cluster.get(ctx, name, tenant); err != nil {
		return rotation{}, err
	}
	before := tenant.Spec.Key
	if ref := before.SecretRef; ref != nil {
		return rotation{}, fmt.Errorf("MemoryTenant %s has a key of your own: rotate it by changing %s in Secret %s",
			name, ref.Key, ref.Name)
	}
	if c.overlap == nil && before.OverlapOrDefault() == 0 {
		return rotation{}, errors.New("spec.key.overlap is 0s, so the old key would stop working at once: " +
			"pass --overlap 0s if you mean that, or a longer one")
	}
	if c.wait {
		if _, err := cluster.getActiveCrew(ctx, tenant.Spec.CrewMemoryRef.Name); err != nil {
			return rotation{}, fmt.Errorf("%w; or pass --wait=false to rotate once it serves", err)
		}
	}
	after := before
	// The status is ahead if the spec has just been lowered, as by applying an older manifest.
	after.Generation = max(before.Generation, tenant.Status.KeyGeneration) + 1
	if c.overlap != nil && c.overlap.Duration != before.OverlapOrDefault() {
		after.Overlap = c.overlap
	}
	return rotation{tenant: tenant, before: before, after: after}, patchKey(ctx, cluster, tenant, after)
}

// warnOfChangedOverlap is for a rotation whose --overlap stays in the spec.
func (c *rotateKeyCommand) warnOfChangedOverlap(r rotation) {
	before, after := r.before.OverlapOrDefault(), r.after.OverlapOrDefault()
	if after != before {
		c.streams.Logf("Warning: spec.key.overlap is now %s, for later rotations too. It was %s.", after, before)
	}
	if after < before {
		c.streams.Logf("Once the tenant is ready, put it back with: "+
			`kubectl patch memorytenant %s -n %s --type merge -p '{"spec":{"key":{"overlap":"%s"}}}'`,
			r.tenant.Name, r.tenant.Namespace, before)
	}
}

func (c *rotateKeyCommand) print(r rotation) error {
	tenant := r.tenant
	expiry := tenant.Status.OldKeysExpireAt
	if c.streams.IsJSON() {
		result := map[string]any{
			"namespace": tenant.Namespace, "name": tenant.Name, "secretName": tenant.SecretName(),
			"keyGeneration": r.after.Generation, "rotated": c.wait,
		}
		if c.wait && expiry != nil {
			result["oldKeysExpireAt"] = expiry
		}
		return c.streams.PrintJSON(result)
	}
	name := client.ObjectKeyFromObject(tenant)
	if !c.wait {
		return c.streams.Printf("Key generation %d of %s is requested.", r.after.Generation, name)
	}
	oldKey := "no longer works"
	if expiry != nil {
		oldKey = "works until " + terminal.FormatTime(expiry.Time)
	}
	defer c.streams.Logf("Restart crews that take the Secret with envFrom. Those that mount it follow by themselves.")
	return c.streams.Printf("Key generation %d of %s is in Secret %s. The old key %s.",
		r.after.Generation, name, tenant.SecretName(), oldKey)
}

// awaitKeyGeneration waits until the new key works. It returns the last version of the tenant, even with an error.
func awaitKeyGeneration(
	ctx context.Context, c cluster, r rotation, timeout time.Duration,
) (*v1alpha1.MemoryTenant, error) {
	tenant := r.tenant
	err := poll(ctx, timeout, func(ctx context.Context) (bool, error) {
		latest := &v1alpha1.MemoryTenant{}
		if err := c.get(ctx, tenant.Name, latest); err != nil {
			return false, err
		}
		tenant = latest
		status := tenant.Status
		isCurrent := status.ObservedGeneration == tenant.Generation
		if isCurrent && meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionStalled) {
			return false, errors.New("it has stalled")
		}
		return status.KeyGeneration >= r.after.Generation && readinessOf(tenant, status.Status).isReady(), nil
	})
	if err != nil {
		err = fmt.Errorf("key generation %d is requested, and the operator will go on with it, "+
			"but the old key may work until then; waiting ended: %w", r.after.Generation, err)
		return tenant, withReadiness(err, tenant)
	}
	return tenant, nil
}

// restoreOverlap puts the earlier overlap back, so that a short one does not apply to later rotations.
// That does not lengthen an overlap that has begun.
func restoreOverlap(ctx context.Context, c cluster, r rotation) error {
	tenant := &v1alpha1.MemoryTenant{}
	if err := c.get(ctx, r.tenant.Name, tenant); err != nil {
		return err
	}
	if !equality.Semantic.DeepEqual(tenant.Spec.Key, r.after) {
		return errors.New("the key is rotated, but someone else has changed spec.key since, " +
			"so its overlap was left alone")
	}
	restored := r.after
	restored.Overlap = r.before.Overlap
	return patchKey(ctx, c, tenant, restored)
}

// patchKey fails with a conflict if the tenant has changed since it was read.
func patchKey(ctx context.Context, c cluster, tenant *v1alpha1.MemoryTenant, key v1alpha1.Key) error {
	changed := tenant.DeepCopy()
	changed.Spec.Key = *key.DeepCopy()
	return c.Patch(ctx, changed, client.MergeFromWithOptions(tenant, client.MergeFromWithOptimisticLock{}))
}
