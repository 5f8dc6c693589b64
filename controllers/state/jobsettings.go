package state

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// JobSettings are those of the last CrewMemory on one storage. They hold no credentials.
type JobSettings struct {
	Pod       v1alpha1.Pod        `json:"pod,omitzero"`
	Resources *v1alpha1.Resources `json:"resources,omitzero"`
	Postgres  *v1alpha1.Postgres  `json:"postgres,omitzero"`
	// HasBackups is true if it had spec.backup.
	HasBackups bool `json:"hasBackups,omitzero"`
	// Database is the servers and the database from which an engine last answered.
	Database string `json:"database,omitzero"`
	// DatabaseCA is the CA that the pods last had, in PEM. It is empty if they did not verify the database.
	DatabaseCA string `json:"databaseCA,omitzero"`
	// IsSchemaTaken is true from when another CrewMemory is found to use the schema until this one serves it alone.
	IsSchemaTaken bool `json:"schemaTaken,omitzero"`
}

func jobSettingsIn(secret *corev1.Secret, prefix string) JobSettings {
	var settings JobSettings
	if json.Unmarshal(secret.Data[prefix+jobSettingsEntry], &settings) != nil {
		return JobSettings{}
	}
	return settings
}
