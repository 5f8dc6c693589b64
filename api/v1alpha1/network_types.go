package v1alpha1

import networkingv1 "k8s.io/api/networking/v1"

// TLS says where an engine's certificate comes from.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.secretRef) && has(self.disabled) && self.disabled)",message="tls.secretRef does not go with tls.disabled"
type TLS struct {
	// SecretRef names a Secret with a certificate of your own in tls.crt and tls.key, and its CA in ca.crt. The
	// certificate must cover NAME-warm.NAMESPACE.svc. When the Secret changes, the engine serves the new certificate
	// without a restart.
	// +optional
	SecretRef *SecretRef `json:"secretRef,omitempty"`

	// Disabled serves plain HTTP, for a mesh that encrypts traffic itself. Changing it restarts
	// the pod, and changes the URL in the tenants' Secrets.
	// +optional
	Disabled bool `json:"disabled,omitempty"`
}

// NetworkPolicy names who may reach an engine, besides the operator.
type NetworkPolicy struct {
	// Clients selects the pods that run crews. It defaults to every pod in the CrewMemory's namespace.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Clients []networkingv1.NetworkPolicyPeer `json:"clients,omitempty"`

	// Scrapers selects the pods that collect metrics, such as Prometheus.
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	// +optional
	Scrapers []networkingv1.NetworkPolicyPeer `json:"scrapers,omitempty"`
}

// Monitoring describes an engine's ServiceMonitor.
type Monitoring struct {
	// Labels are added to the ServiceMonitor, for a Prometheus that selects by label.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Interval is the time between scrapes, such as 30s. It defaults to Prometheus's own interval.
	// +kubebuilder:validation:Pattern=`^[1-9][0-9]{0,4}[smh]$`
	// +optional
	Interval string `json:"interval,omitempty"`
}
