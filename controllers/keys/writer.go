package keys

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/capability"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/rotation"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/wire"
)

// ErrTooLarge means that the names of the expected stores leave no room for the keys, which alone always fit.
var ErrTooLarge = errors.New("the keys file does not fit in a Secret")

// Writer is the only writer of keys files, so tenants that arrive together share one write.
type Writer struct{ Objects kube.Objects }

// File describes a keys file that has been written.
type File struct {
	// OperatorToken is the key with which the operator calls the engine.
	OperatorToken string
	// HasBackupKey is true if the file has the key of the backups.
	HasBackupKey bool
	// Problems says, by tenant, why some of its keys or its settings were left out.
	Problems map[string]error
	// Storage is what the file expects of the engine's storage.
	Storage auth.Storage
}

// ListTenants returns a CrewMemory's tenants, oldest first. One that is being deleted has no keys.
func (w Writer) ListTenants(ctx context.Context, crew *v1alpha1.CrewMemory) ([]Tenant, error) {
	var list v1alpha1.MemoryTenantList
	err := w.Objects.Client.List(ctx, &list,
		client.InNamespace(crew.Namespace), client.MatchingFields{kube.IndexByCrewMemory: crew.Name})
	if err != nil {
		return nil, fmt.Errorf("list the tenants: %w", err)
	}
	tenants := make([]Tenant, len(list.Items))
	for i := range list.Items {
		tenants[i], err = w.readTenant(ctx, &list.Items[i])
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(tenants, func(a, b Tenant) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	return tenants, nil
}

func (w Writer) readTenant(ctx context.Context, resource *v1alpha1.MemoryTenant) (tenant Tenant, err error) {
	tenant.MemoryTenant = resource
	if tenant.DeletionTimestamp != nil {
		return tenant, nil
	}
	// A Secret that has lost its labels is not in the cache. A new tenant's is not worth a request to find out.
	readsLive := tenant.Status.SecretName != ""
	tenant.ReadWrite, err = w.readKeys(ctx, resources.TenantSecretID(resource), readsLive)
	if err == nil && tenant.Spec.ReadOnlySecretName != "" {
		tenant.ReadOnly, err = w.readKeys(ctx, resources.ReadOnlySecretID(resource), readsLive)
	}
	return tenant, err
}

// readKeys finds no keys in an unowned Secret. Whoever wants that name reports it, and the others carry on.
func (w Writer) readKeys(ctx context.Context, id resources.Identity, readsLive bool) (rotation.Keys, error) {
	var secret corev1.Secret
	var err error
	if readsLive {
		err = w.Objects.Get(ctx, id, &secret)
	} else {
		err = kube.GetOwned(ctx, w.Objects.Client, id, &secret)
	}
	return resources.KeysIn(&secret, id), kube.IgnoreNotReady(err)
}

// Write writes the keys file for these tenants, with only what the engine can read, and adds it to the history.
func (w Writer) Write(
	ctx context.Context,
	crew *v1alpha1.CrewMemory,
	tenants []Tenant,
	storage auth.Storage,
	engine capability.Set,
	history *History,
) (File, error) {
	operator, err := EnsurePermanentKey(ctx, w.Objects, resources.OperatorKeyID(crew), nil)
	if err != nil {
		return File{}, err
	}
	// The keys of the scraper and the backups are made elsewhere, and join the file once they exist.
	wantsMetrics := crew.Spec.Monitoring != nil && engine.Check(capability.Monitoring) == nil
	metrics, err := w.sharedKey(ctx, resources.MetricsKeyID(crew), wantsMetrics, auth.Metrics)
	if err != nil {
		return File{}, err
	}
	backup, err := w.sharedKey(ctx, resources.BackupSecretID(crew), crew.Spec.Backup != nil, auth.Read)
	if err != nil {
		return File{}, err
	}
	restore, err := w.restoreKey(ctx, crew)
	if err != nil {
		return File{}, err
	}
	admin := []auth.Key{fileKey(operator.Current, auth.AllTenants, auth.Admin)}
	shared := slices.Concat(admin, metrics, backup, restore)

	id := resources.KeysID(crew)
	var existing corev1.Secret
	if err := w.Objects.Get(ctx, id, &existing); err != nil {
		return File{}, err
	}
	// After a restart the history begins with the stored file. Otherwise one change made while the operator was away
	// would make every tenant unready, and could take a key from one.
	if history.Newest() == 0 {
		stored := existing.Data[resources.KeysFileField]
		if parsed, err := auth.Parse(stored); err == nil {
			history.Add(auth.Hash(stored), entriesIn(parsed), parsed.Storage)
		}
	}
	file, problems := buildKeysFile(shared, tenants, history.entries, engine)
	if !engine.Has(wire.CapabilityAcceptedLoss) {
		storage.Lost = nil
	}
	file.Storage = storage
	content, err := json.Marshal(file)
	if err != nil {
		return File{}, err
	}
	if len(content) > corev1.MaxSecretSize {
		return File{}, ErrTooLarge
	}
	if _, err := w.Objects.Apply(ctx, id, &existing, resources.KeysSecret(crew, content)); err != nil {
		return File{}, err
	}
	history.Add(auth.Hash(content), entriesIn(file), storage)
	return File{OperatorToken: operator.Token, HasBackupKey: len(backup) > 0, Problems: problems, Storage: storage}, nil
}

// sharedKey returns a Secret's key as one for all tenants, or nothing if it is unwanted or does not exist yet.
func (w Writer) sharedKey(
	ctx context.Context, id resources.Identity, isWanted bool, scope auth.Scope,
) ([]auth.Key, error) {
	if !isWanted {
		return nil, nil
	}
	keys, err := w.readKeys(ctx, id, true)
	if err != nil || keys.Token == "" {
		return nil, err
	}
	return []auth.Key{fileKey(keys.Current, auth.AllTenants, scope)}, nil
}

// restoreKey asks only the cache, since its Secret seldom exists.
func (w Writer) restoreKey(ctx context.Context, crew *v1alpha1.CrewMemory) ([]auth.Key, error) {
	keys, err := w.readKeys(ctx, resources.RestoreSecretID(crew), false)
	if err != nil || keys.Token == "" {
		return nil, err
	}
	return []auth.Key{fileKey(keys.Current, auth.AllTenants, auth.Read, auth.Write)}, nil
}

// EnsurePermanentKey applies a Secret with a key that is made once and never rotated, and returns the key.
func EnsurePermanentKey(
	ctx context.Context, objects kube.Objects, id resources.Identity, caCert []byte,
) (rotation.Keys, error) {
	var existing corev1.Secret
	if err := objects.Get(ctx, id, &existing); err != nil {
		return rotation.Keys{}, err
	}
	keys := PermanentKey(&existing, id)
	_, err := objects.Apply(ctx, id, &existing, resources.KeySecret(id, keys, caCert))
	return keys, err
}

// PermanentKey returns the key that a Secret holds, or a new one if it holds none.
func PermanentKey(existing *corev1.Secret, id resources.Identity) rotation.Keys {
	if keys := resources.KeysIn(existing, id); keys.Token != "" {
		return keys
	}
	return rotation.New(rotation.Spec{})
}
