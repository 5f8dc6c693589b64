package v1alpha1

import networkingv1 "k8s.io/api/networking/v1"

// TLS says where an engine's certificate comes from.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.secretRef) && has(self.disabled) && self.disabled)",message="tls.secretRef does not go with tls.disabled"
type TLS struct {
	// SecretRef names a certificate of your own: tls.crt, tls.key, and the CA in ca.crt. It must cover
	// NAME-warm.NAMESPACE.svc. A new certificate in that Secret is served with no restart.
	// +optional
	SecretRef *SecretRef `json:"secretRef,omitempty"`

	// Disabled serves plain HTTP, for a mesh that encrypts traffic itself. Changing it restarts
	// the pod, and changes the URL in the tenants' Secrets.
	// +optional
	Disabled bool `json:"disabled,omitempty"`
}

// NetworkPolicy names who may reach an engine, besides the operator.
type NetworkPolicy struct {
	// Clients are the crews. They default to every pod in the CrewMemory's namespace.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Clients []networkingv1.NetworkPolicyPeer `json:"clients,omitempty"`

	// Scrapers are those that collect metrics, such as Prometheus.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Scrapers []networkingv1.NetworkPolicyPeer `json:"scrapers,omitempty"`
}

// Monitoring describes an engine's ServiceMonitor.
type Monitoring struct {
	// Labels go on the ServiceMonitor, for a Prometheus that selects by them.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Interval is the time between scrapes, such as 30s. It defaults to Prometheus's own.
	// +kubebuilder:validation:Pattern=`^[1-9][0-9]{0,4}[smh]$`
	// +optional
	Interval string `json:"interval,omitempty"`
}
