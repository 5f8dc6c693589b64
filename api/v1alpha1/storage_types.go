package v1alpha1

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Storage says where a CrewMemory's records are kept: on a volume, unless it names postgres.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.volume) && has(self.postgres))",message="set storage.volume or storage.postgres, not both"
type Storage struct {
	// Volume keeps the records in SQLite files on a PersistentVolumeClaim. It allows one pod.
	// +optional
	Volume *Volume `json:"volume,omitempty"`

	// Postgres keeps the records in a PostgreSQL database. It allows any number of pods.
	// +optional
	Postgres *Postgres `json:"postgres,omitempty"`
}

// Volume describes a PersistentVolumeClaim.
type Volume struct {
	// Size is the storage to request. Raising it grows the claim, if the storage class allows that. Once the claim
	// is bound, you can lower it only as far as status.volumeSize.
	// +kubebuilder:default="5Gi"
	// +kubebuilder:validation:XValidation:rule="isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1Mi'))",message="size must be at least 1Mi; give a unit, as in 5Gi"
	// +optional
	Size *resource.Quantity `json:"size,omitempty"`

	// StorageClassName defaults to the cluster's default class. Immutable once the claim is bound.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	StorageClassName *string `json:"storageClassName,omitempty"`
}

// VolumeOrDefault is for a CrewMemory that is not on PostgreSQL. The API server cannot default
// the volume of an empty storage, as it would then add one beside postgres too.
func (s Storage) VolumeOrDefault() Volume {
	if s.Volume == nil {
		return Volume{Size: new(resource.MustParse("5Gi"))}
	}
	return *s.Volume
}

// Postgres names a schema in a PostgreSQL database. The operator never deletes either.
type Postgres struct {
	// SecretRef names a Secret with the database's connection URI. Changing the URI replaces the pods, one at a
	// time. A URI with another host, port or database takes effect only after you set replicas to 0, and moves no
	// records.
	SecretRef URIRef `json:"secretRef"`

	// CASecretRef names a Secret with the CA against which the pods verify the database's certificate. By default
	// that is the entry ca.crt of the URI's Secret or, for a Secret of CloudNativePG's, of the cluster's Secret
	// NAME-ca, if that has the label too. Adding or removing a CA replaces the pods, and changing it does not.
	// +optional
	CASecretRef *CARef `json:"caSecretRef,omitempty"`

	// Schema is the schema for this CrewMemory's tables. No other CrewMemory may use it. By default its name is made
	// from the namespace and the name, and status.schema shows it. Immutable once status.holdsData is true.
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9_][A-Za-z0-9_-]*$`
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="!self.startsWith('pg_') && self != 'information_schema'",message="information_schema, and names that begin with pg_, are PostgreSQL's own"
	// +optional
	Schema string `json:"schema,omitempty"`

	// TakeOverFrom hands over a schema that belongs to another CrewMemory, given as NAMESPACE/NAME. That one stops
	// serving. Changing it replaces the pods.
	// +kubebuilder:validation:Pattern=`^[a-z0-9-]{1,63}/[a-z0-9-]{1,58}$`
	// +optional
	TakeOverFrom string `json:"takeOverFrom,omitempty"`
}

// URIRef names the entry of a Secret that holds a connection URI.
type URIRef struct {
	SecretRef `json:",inline"`

	// Key is the entry's name. The default matches the Secrets of CloudNativePG.
	// +kubebuilder:default=uri
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+$`
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Key string `json:"key,omitempty"`
}

// CARef names the entry of a Secret that holds the certificates of one or more CAs, in PEM.
type CARef struct {
	SecretRef `json:",inline"`

	// Key is the entry's name. The pods get only its certificates, and nothing else of the Secret.
	// +kubebuilder:default=ca.crt
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+$`
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Key string `json:"key,omitempty"`
}

// IsOnPostgres reports whether the records are in PostgreSQL, and not on a volume.
func (c *CrewMemory) IsOnPostgres() bool { return c.Spec.Storage.Postgres != nil }

// Schema is the PostgreSQL schema of the records, or "" if they are on a volume.
// The default must never change: it is how a CrewMemory that is made again finds its records.
func (c *CrewMemory) Schema() string {
	postgres := c.Spec.Storage.Postgres
	if postgres == nil {
		return ""
	}
	if postgres.Schema != "" {
		return postgres.Schema
	}
	// The digest is long because whoever could match another's would share its records.
	readable := strings.ReplaceAll("warm_"+c.Namespace+"_"+c.Name, "-", "_")
	digest := sha256.Sum256([]byte(c.Namespace + "/" + c.Name))
	return fmt.Sprintf("%.42s_%x", readable, digest[:10])
}
