package cli

import (
	"context"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// overview is what status prints. Tenants are listed beside crews, because a tenant's CrewMemory need not exist.
type overview struct {
	Crews   []crewSummary   `json:"crewMemories"`
	Tenants []tenantSummary `json:"tenants"`
}

type crewSummary struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	readiness
	InputDim   int32              `json:"inputDim"`
	Embedder   *v1alpha1.Embedder `json:"embedder,omitzero"`
	Tenants    int                `json:"tenants"`
	Records    int64              `json:"records"`
	Bytes      int64              `json:"bytes"`
	VolumeSize *resource.Quantity `json:"volumeSize,omitzero"`
	URL        string             `json:"url,omitzero"`
	Image      string             `json:"image,omitzero"`
	// Schema is set for a CrewMemory on PostgreSQL.
	Schema string `json:"schema,omitzero"`
	// Pods counts those that exist, ready or not, and Replicas those that are wanted.
	Pods     int32          `json:"pods"`
	Replicas int32          `json:"replicas"`
	Backup   *backupSummary `json:"backup,omitzero"`
}

// backupSummary is present for a CrewMemory with spec.backup.
type backupSummary struct {
	LastSuccessAt *metav1.Time `json:"lastSuccessAt,omitzero"`
	// Failure says why the last one failed, or why none can run.
	Failure string `json:"failure,omitzero"`
}

type tenantSummary struct {
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	CrewMemory string `json:"crewMemory"`
	readiness
	Records         int64        `json:"records"`
	Bytes           int64        `json:"bytes"`
	Quota           quota        `json:"quota"`
	SecretName      string       `json:"secretName,omitzero"`
	KeyGeneration   int64        `json:"keyGeneration"`
	OldKeysExpireAt *metav1.Time `json:"oldKeysExpireAt,omitzero"`
}

// quota has its bytes as a number and not a quantity, so that a script can compare them with usage.
type quota struct {
	Records           int64 `json:"records,omitzero"`
	Bytes             int64 `json:"bytes,omitzero"`
	RequestsPerSecond int32 `json:"requestsPerSecond,omitzero"`
}

// readOverview covers one CrewMemory, or all of them if crewName is empty.
func readOverview(ctx context.Context, c cluster, crewName string) (overview, error) {
	crews, err := listCrews(ctx, c, crewName)
	if err != nil {
		return overview{}, err
	}
	var tenants v1alpha1.MemoryTenantList
	if err := c.List(ctx, &tenants, client.InNamespace(c.namespace)); err != nil {
		return overview{}, err
	}
	var result overview
	for _, tenant := range tenants.Items {
		if crewName == "" || crewName == tenant.Spec.CrewMemoryRef.Name {
			result.Tenants = append(result.Tenants, summariseTenant(&tenant))
		}
	}
	for _, crew := range crews {
		result.Crews = append(result.Crews, summariseCrew(&crew, result.Tenants))
	}
	return result, nil
}

func listCrews(ctx context.Context, c cluster, name string) ([]v1alpha1.CrewMemory, error) {
	if name != "" {
		crews := make([]v1alpha1.CrewMemory, 1)
		return crews, c.get(ctx, name, &crews[0])
	}
	var crews v1alpha1.CrewMemoryList
	err := c.List(ctx, &crews, client.InNamespace(c.namespace))
	return crews.Items, err
}

func summariseTenant(tenant *v1alpha1.MemoryTenant) tenantSummary {
	status := tenant.Status
	limits := tenant.Spec.Quota
	summary := tenantSummary{
		Namespace: tenant.Namespace, Name: tenant.Name, CrewMemory: tenant.Spec.CrewMemoryRef.Name,
		readiness: readinessOf(tenant, status.Status), Records: status.Records, Bytes: status.Bytes,
		Quota:      quota{Records: limits.Records, RequestsPerSecond: limits.RequestsPerSecond},
		SecretName: status.SecretName, KeyGeneration: status.KeyGeneration, OldKeysExpireAt: status.OldKeysExpireAt,
	}
	if limits.Bytes != nil {
		summary.Quota.Bytes = limits.Bytes.Value()
	}
	return summary
}

func summariseCrew(crew *v1alpha1.CrewMemory, tenants []tenantSummary) crewSummary {
	summary := crewSummary{
		Namespace: crew.Namespace, Name: crew.Name, readiness: readinessOf(crew, crew.Status.Status),
		InputDim: crew.Spec.Dimension(), Embedder: crew.Spec.Embedder,
		VolumeSize: crew.Status.VolumeSize, URL: crew.Status.URL, Image: crew.Status.Image,
		Schema: crew.Schema(), Pods: crew.Status.Replicas, Replicas: ptr.Deref(crew.Spec.Replicas, 1),
		Backup: summariseBackup(crew),
	}
	for _, tenant := range tenants {
		if tenant.Namespace == crew.Namespace && tenant.CrewMemory == crew.Name {
			summary.Tenants++
			summary.Records += tenant.Records
			summary.Bytes += tenant.Bytes
		}
	}
	return summary
}

func summariseBackup(crew *v1alpha1.CrewMemory) *backupSummary {
	if crew.Spec.Backup == nil {
		return nil
	}
	summary := &backupSummary{}
	if status := crew.Status.Backup; status != nil {
		summary.LastSuccessAt = status.LastSuccessAt
	}
	if failure := backupFailure(crew); failure != nil {
		summary.Failure = failure.Reason + ": " + failure.Message
	}
	return summary
}
