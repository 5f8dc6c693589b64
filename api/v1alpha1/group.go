// Package v1alpha1 holds the CrewMemory and MemoryTenant resources.
//
// +kubebuilder:object:generate=true
// +groupName=crewmemory.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of both kinds.
var GroupVersion = schema.GroupVersion{Group: "crewmemory.dev", Version: "v1alpha1"}

// AddToScheme registers both kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &CrewMemory{}, &CrewMemoryList{}, &MemoryTenant{}, &MemoryTenantList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
