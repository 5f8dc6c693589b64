// Package resources builds the objects that the operator manages. Its functions are pure.
//
// Nothing is copied from a resource's own labels or annotations: a GitOps tool that found
// its tracking label on a retained object would prune it.
package resources

import (
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// The labels by which the operator knows its own objects.
const (
	LabelName       = "app.kubernetes.io/name"
	LabelManagedBy  = "app.kubernetes.io/managed-by"
	LabelComponent  = "app.kubernetes.io/component"
	LabelCrewMemory = "crewmemory.dev/crew-memory"
	LabelTenant     = "crewmemory.dev/tenant"
)

// Manager is the value of LabelManagedBy, and the operator's field manager.
const Manager = "warm-operator"

// Values of LabelComponent.
const (
	ComponentBackup         = "backup"
	ComponentRestore        = "restore"
	ComponentErasure        = "erasure"
	ComponentState          = "state"
	ComponentReadOnlyTenant = "tenant-read-only"
)

// Port is where the engine and its Service listen.
const Port = 8443

// Identity names one of the operator's objects, and says how to tell it from an unowned object of the same name.
type Identity struct {
	types.NamespacedName
	Labels labels.Set
	// Owner is the resource that the object is for.
	Owner Resource
}

// Resource is an object of one of the operator's kinds.
type Resource interface {
	metav1.Object
	runtime.Object
}

// Matches reports whether object is the operator's. Labels are enough, because a retained or
// restored object has no owner reference.
func (id Identity) Matches(object metav1.Object) bool {
	// The state is known by its type, which cannot be edited, so removing a label loses no recorded erasure.
	if secret, isSecret := object.(*corev1.Secret); isSecret && secret.Type == stateType {
		return id.Labels[LabelComponent] == ComponentState
	}
	return metav1.IsControlledBy(object, id.Owner) || id.Labels.AsSelector().Matches(labels.Set(object.GetLabels()))
}

func crewChild(crew *v1alpha1.CrewMemory, suffix, component string) Identity {
	return Identity{
		NamespacedName: types.NamespacedName{Namespace: crew.Namespace, Name: crew.Name + suffix},
		Labels:         labels.Set{LabelManagedBy: Manager, LabelCrewMemory: crew.Name, LabelComponent: component},
		Owner:          crew,
	}
}

// EngineID identifies the Deployment, the Service, the claim, the PodDisruptionBudget, the NetworkPolicy
// and the ServiceMonitor. Its labels select the pods.
func EngineID(crew *v1alpha1.CrewMemory) Identity { return crewChild(crew, "-warm", "engine") }

// AuthorityID identifies the Secret of the CA.
func AuthorityID(crew *v1alpha1.CrewMemory) Identity { return crewChild(crew, "-warm-ca", "ca") }

// CertificateID identifies the Secret of the serving certificate.
func CertificateID(crew *v1alpha1.CrewMemory) Identity { return crewChild(crew, "-warm-tls", "tls") }

// KeysID identifies the Secret of the keys file.
func KeysID(crew *v1alpha1.CrewMemory) Identity { return crewChild(crew, "-warm-keys", "keys") }

// OperatorKeyID identifies the Secret of the key with which the operator calls the engine.
func OperatorKeyID(crew *v1alpha1.CrewMemory) Identity {
	return crewChild(crew, "-warm-operator", "operator-key")
}

// MetricsKeyID identifies the Secret of the key with which Prometheus scrapes the engine.
func MetricsKeyID(crew *v1alpha1.CrewMemory) Identity {
	return crewChild(crew, "-warm-metrics", "metrics-key")
}

// DatabaseID identifies the Secret of the URI with which the pods connect to PostgreSQL.
func DatabaseID(crew *v1alpha1.CrewMemory) Identity {
	return crewChild(crew, "-warm-postgres", "postgres")
}

// DatabaseCAID identifies the Secret of the CA against which the pods verify PostgreSQL.
func DatabaseCAID(crew *v1alpha1.CrewMemory) Identity {
	return crewChild(crew, "-warm-postgres-ca", "postgres-ca")
}

// BackupSecretID identifies the Secret that a backup's pod mounts.
func BackupSecretID(crew *v1alpha1.CrewMemory) Identity {
	return crewChild(crew, "-warm-backup", ComponentBackup)
}

// BackupID identifies the CronJob. Its labels select its Jobs and their pods.
func BackupID(crew *v1alpha1.CrewMemory) Identity {
	id := BackupSecretID(crew)
	id.Name = crew.BackupJobName()
	return id
}

// RestoreSecretID identifies the Secret of the key that restores write with. It exists only while one is under way.
// Its labels select the Jobs of restores, and their pods.
func RestoreSecretID(crew *v1alpha1.CrewMemory) Identity {
	return crewChild(crew, "-warm-restore", ComponentRestore)
}

// StateID identifies the Secret of the CrewMemory's state.
func StateID(crew *v1alpha1.CrewMemory) Identity {
	return crewChild(crew, "-warm-state", ComponentState)
}

// TenantSecretID identifies the Secret that a tenant's crews read.
func TenantSecretID(tenant *v1alpha1.MemoryTenant) Identity {
	return tenantChild(tenant, tenant.SecretName(), "tenant")
}

// ReadOnlySecretID identifies the Secret of a tenant's read-only key.
func ReadOnlySecretID(tenant *v1alpha1.MemoryTenant) Identity {
	return tenantChild(tenant, tenant.Spec.ReadOnlySecretName, ComponentReadOnlyTenant)
}

func tenantChild(tenant *v1alpha1.MemoryTenant, name, component string) Identity {
	return Identity{
		NamespacedName: types.NamespacedName{Namespace: tenant.Namespace, Name: name},
		Labels: labels.Set{
			LabelManagedBy: Manager, LabelCrewMemory: tenant.Spec.CrewMemoryRef.Name,
			LabelComponent: component, LabelTenant: tenant.Name,
		},
		Owner: tenant,
	}
}

// Host is the Service's name. It leaves out the cluster's domain, which differs among clusters.
func Host(crew *v1alpha1.CrewMemory) string {
	return EngineID(crew).Name + "." + crew.Namespace + ".svc"
}

// Hosts lists what the engine's certificate covers: the Service, and the near end of a port-forward.
// The Service's full name is there under the usual domain, and under any other that is given.
func Hosts(crew *v1alpha1.CrewMemory, clusterDomains ...string) []string {
	const usualDomain = "cluster.local"
	name, host := EngineID(crew).Name, Host(crew)
	hosts := []string{
		host, name + "." + crew.Namespace, name, host + "." + usualDomain, "localhost", "127.0.0.1", "::1",
	}
	for _, domain := range clusterDomains {
		if domain != "" && domain != usualDomain {
			hosts = append(hosts, host+"."+domain)
		}
	}
	return hosts
}

// Address is the Service's host and port.
func Address(crew *v1alpha1.CrewMemory) string { return fmt.Sprintf("%s:%d", Host(crew), Port) }

// URL is where crews reach the engine.
func URL(crew *v1alpha1.CrewMemory) string { return scheme(crew) + "://" + Address(crew) }

// scheme also names the port, by which a mesh knows its protocol.
func scheme(crew *v1alpha1.CrewMemory) string {
	if crew.Spec.TLS.Disabled {
		return "http"
	}
	return "https"
}

func (id Identity) ownerReference() *metaapply.OwnerReferenceApplyConfiguration {
	kind := reflect.TypeOf(id.Owner).Elem().Name()
	return metaapply.OwnerReference().
		WithAPIVersion(v1alpha1.GroupVersion.String()).WithKind(kind).
		WithName(id.Owner.GetName()).WithUID(id.Owner.GetUID()).WithController(true)
}
