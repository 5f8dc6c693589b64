package storage

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/resources"
)

func TestAnEngineThatHasServedSwitchesDatabaseOnlyWhileHibernated(t *testing.T) {
	database := resources.Database{URI: []byte("postgres://app:old@db/memory")}
	for name, c := range map[string]struct {
		uri                  string
		replicas             int32
		hasServed, isAllowed bool
	}{
		"a new password":       {"postgres://app:new@db/memory", 1, true, true},
		"another host":         {"postgres://app:old@other/memory", 1, true, false},
		"while hibernated":     {"postgres://app:old@other/memory", 0, true, true},
		"before it has served": {"postgres://app:old@other/memory", 1, false, true},
	} {
		crew := &v1alpha1.CrewMemory{Spec: v1alpha1.CrewMemorySpec{Replicas: &c.replicas}}
		crew.Spec.Storage.Postgres = &v1alpha1.Postgres{}
		if err := checkSwitch(crew, database, []byte(c.uri), c.hasServed); (err == nil) != c.isAllowed {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAClaimsStatusSaysHowItsGrowthGoes(t *testing.T) {
	for status, reason := range map[string]string{
		"{}":                         "",
		"{capacity: {storage: 2Gi}}": "",
		"{capacity: {storage: 1Gi}}": v1alpha1.ReasonVolumeGrowing,
		"{capacity: {storage: 1Gi}, conditions: [{type: NodeResizeError}]}": v1alpha1.ReasonVolumeNotGrown,
	} {
		var claim corev1.PersistentVolumeClaim
		text := "{spec: {resources: {requests: {storage: 2Gi}}}, status: " + status + "}"
		if err := yaml.UnmarshalStrict([]byte(text), &claim); err != nil {
			t.Fatal(err)
		}
		if got := kube.Cause(awaitCapacity(&claim)).Reason; got != reason {
			t.Errorf("%s: got %q, want %q", status, got, reason)
		}
	}
}
