package kubetest

import "sigs.k8s.io/controller-runtime/pkg/envtest"

// NewEnvironment returns an API server of the test's own, yet to be started, with the CRDs at these paths.
func NewEnvironment(crdPaths ...string) *envtest.Environment {
	environment := &envtest.Environment{
		CRDDirectoryPaths:     crdPaths,
		ErrorIfCRDPathMissing: true,
		UseExistingCluster:    new(false),
	}
	environment.ControlPlane.GetAPIServer().Configure().
		// Without this the API server needs a default route.
		Set("advertise-address", "127.0.0.1").
		Set("enable-admission-plugins", "OwnerReferencesPermissionEnforcement")
	return environment
}
