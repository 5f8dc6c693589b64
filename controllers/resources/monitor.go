package resources

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// ServiceMonitorKind is the Prometheus Operator's, which a cluster may lack.
var ServiceMonitorKind = schema.GroupVersionKind{Group: "monitoring.coreos.com", Version: "v1", Kind: "ServiceMonitor"}

// ServiceMonitor builds what tells Prometheus to scrape the engine, with the key in the Secret of MetricsKeyID.
func ServiceMonitor(crew *v1alpha1.CrewMemory) map[string]any {
	type object = map[string]any
	id, secret := EngineID(crew), MetricsKeyID(crew).Name
	endpoint := object{
		"port": scheme(crew), "scheme": scheme(crew), "path": "/metrics",
		"authorization": object{"credentials": object{"name": secret, "key": APIKeyField}},
	}
	if !crew.Spec.TLS.Disabled {
		endpoint["tlsConfig"] = object{
			"serverName": Host(crew),
			"ca":         object{"secret": object{"name": secret, "key": CACertField}},
		}
	}
	if interval := crew.Spec.Monitoring.Interval; interval != "" {
		endpoint["interval"] = interval
	}
	return object{
		"apiVersion": ServiceMonitorKind.GroupVersion().String(), "kind": ServiceMonitorKind.Kind,
		"metadata": object{
			"name": id.Name, "namespace": id.Namespace,
			"labels":          labels.Merge(crew.Spec.Monitoring.Labels, id.Labels),
			"ownerReferences": []any{id.ownerReference()},
		},
		"spec": object{"selector": object{"matchLabels": id.Labels}, "endpoints": []any{endpoint}},
	}
}
