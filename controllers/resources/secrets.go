package resources

import (
	"encoding/json"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/engine/auth"
)

// APIKeyField holds the token in a tenant's Secret and in the operator's.
const APIKeyField = "WARM_API_KEY" //nolint:gosec // the name of a field, not its value

const keysFileName = "keys.json"

func secret(id Identity, data map[string][]byte) *coreapply.SecretApplyConfiguration {
	return coreapply.Secret(id.Name, id.Namespace).WithLabels(id.Labels).WithData(data)
}

func ownedSecret(id Identity, data map[string][]byte) *coreapply.SecretApplyConfiguration {
	return secret(id, data).WithOwnerReferences(id.ownerReference())
}

func pairData(pair pki.Pair) map[string][]byte {
	return map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key}
}

// PairIn returns the certificate and key that a Secret holds.
func PairIn(secret *corev1.Secret) pki.Pair {
	return pki.Pair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}
}

// AuthoritySecret builds the CA's Secret. It has no owner, so that running crews still
// trust a CrewMemory that is deleted and made again.
func AuthoritySecret(crew *v1alpha1.CrewMemory, pair pki.Pair) *coreapply.SecretApplyConfiguration {
	return secret(AuthorityID(crew), pairData(pair)).WithType(corev1.SecretTypeTLS)
}

// CertificateSecret builds the serving certificate's Secret.
func CertificateSecret(crew *v1alpha1.CrewMemory, pair pki.Pair) *coreapply.SecretApplyConfiguration {
	return ownedSecret(CertificateID(crew), pairData(pair)).WithType(corev1.SecretTypeTLS)
}

// OperatorKeySecret builds the Secret of the operator's own key, which no pod mounts.
func OperatorKeySecret(crew *v1alpha1.CrewMemory, token string) *coreapply.SecretApplyConfiguration {
	return ownedSecret(OperatorKeyID(crew), map[string][]byte{APIKeyField: []byte(token)})
}

// KeysSecret builds the Secret of the keys file, and returns the digest that an engine
// reports once it has loaded that file.
func KeysSecret(crew *v1alpha1.CrewMemory, keys []auth.Key) (*coreapply.SecretApplyConfiguration, string, error) {
	file, err := json.Marshal(auth.File{Keys: keys})
	return ownedSecret(KeysID(crew), map[string][]byte{keysFileName: file}), auth.Hash(file), err
}

// TenantSecret builds the Secret that tells a crew all that it needs.
func TenantSecret(tenant *v1alpha1.MemoryTenant, crew *v1alpha1.CrewMemory, token string, caCert []byte) *coreapply.SecretApplyConfiguration {
	data := map[string][]byte{
		"WARM_URL":       []byte(URL(crew)),
		"WARM_TENANT_ID": []byte(tenant.Name),
		APIKeyField:      []byte(token),
		"WARM_INPUT_DIM": []byte(strconv.Itoa(int(crew.Spec.Dimension()))),
		"WARM_MAX_FETCH": []byte(strconv.Itoa(int(crew.Spec.MaxTopK))),
		"WARM_CA_CERT":   caCert,
	}
	if embedder := crew.Spec.Embedder; embedder != nil {
		data["WARM_EMBEDDER_PROVIDER"] = []byte(embedder.Provider)
		data["WARM_EMBEDDER_MODEL"] = []byte(embedder.Model)
	}
	return ownedSecret(TenantSecretID(tenant), data)
}
