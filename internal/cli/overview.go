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
	// Warnings say why the rest may be out of date.
	Warnings []string `json:"warnings,omitzero"`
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
	Pods     int32 `json:"pods"`
	Replicas int32 `json:"replicas"`
	// ReadyPods is nil if the user may not list pods.
	ReadyPods   *int32                   `json:"readyPods,omitzero"`
	Backup      *backupSummary           `json:"backup,omitzero"`
	NearlyFull  string                   `json:"nearlyFull,omitzero"`
	Thrashing   string                   `json:"thrashing,omitzero"`
	MissingData *v1alpha1.MissingData    `json:"missingData,omitzero"`
	Retained    *v1alpha1.RetainedStores `json:"retained,omitzero"`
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
	NearlyFull      string       `json:"nearlyFull,omitzero"`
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
	live, err := readEngines(ctx, c)
	if err != nil {
		return overview{}, err
	}
	result := overview{Warnings: staleWarnings(ctx, c, live)}
	tenantsOf := map[client.ObjectKey][]tenantSummary{}
	for _, tenant := range tenants.Items {
		crew := client.ObjectKey{Namespace: tenant.Namespace, Name: tenant.Spec.CrewMemoryRef.Name}
		if crewName == "" || crewName == crew.Name {
			summary := summariseTenant(&tenant)
			summary.readiness = live.verify(summary.readiness, crew)
			result.Tenants = append(result.Tenants, summary)
			tenantsOf[crew] = append(tenantsOf[crew], summary)
		}
	}
	for _, crew := range crews {
		result.Crews = append(result.Crews, summariseCrew(&crew, tenantsOf[client.ObjectKeyFromObject(&crew)], live))
	}
	return result, nil
}

func staleWarnings(ctx context.Context, c cluster, live engines) (warnings []string) {
	if !live.arePodsKnown {
		warnings = append(warnings, "you may not list pods, so this is only what the operator last reported")
	}
	if isOperatorDown(ctx, c) {
		warnings = append(warnings, "no operator is running, so statuses and usage are not being updated")
	}
	return warnings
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
		NearlyFull: explainIfTrue(status.Status, v1alpha1.ConditionNearlyFull),
	}
	if limits.Bytes != nil {
		summary.Quota.Bytes = limits.Bytes.Value()
	}
	return summary
}

func summariseCrew(crew *v1alpha1.CrewMemory, tenants []tenantSummary, live engines) crewSummary {
	key := client.ObjectKeyFromObject(crew)
	summary := crewSummary{
		Namespace: crew.Namespace, Name: crew.Name, readiness: live.verify(readinessOf(crew, crew.Status.Status), key),
		InputDim: crew.Spec.Dimension(), Embedder: crew.Spec.Embedder,
		VolumeSize: crew.Status.VolumeSize, URL: crew.Status.URL, Image: crew.Status.Image,
		Schema: crew.Schema(), Pods: crew.Status.Replicas, Replicas: ptr.Deref(crew.Spec.Replicas, 1),
		Tenants: len(tenants), Backup: summariseBackup(crew),
		NearlyFull:  explainIfTrue(crew.Status.Status, v1alpha1.ConditionNearlyFull),
		Thrashing:   explainIfTrue(crew.Status.Status, v1alpha1.ConditionThrashing),
		MissingData: crew.Status.MissingData, Retained: crew.Status.Retained,
	}
	if live.arePodsKnown {
		summary.Pods = live.pods[key]
		summary.ReadyPods = new(live.readyPods[key])
	}
	for _, tenant := range tenants {
		summary.Records += tenant.Records
		summary.Bytes += tenant.Bytes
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
