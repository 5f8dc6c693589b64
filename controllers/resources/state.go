package resources

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

const stateType corev1.SecretType = "crewmemory.dev/state"

// The entries of a State's Secret. Each is written alone, so that its writers never conflict.
const (
	StateImage         = "image"
	StateEngineLevel   = "engine-level"
	StateUpgradingTo   = "upgrading-to"
	StateErasurePrefix = "erase."
)

// State is what must be known of a CrewMemory's volume while there is no CrewMemory, and after a restore.
type State struct {
	// Image is the one that last served, and EngineLevel says what it can do. That is 0 if it is not known.
	Image       string
	EngineLevel int
	// UpgradingTo is the image of an automatic upgrade that has yet to succeed.
	UpgradingTo string
	// Erasures lists, in order, the deleted tenants whose records are yet to be erased.
	Erasures []string
}

// StateIn reads a State.
func StateIn(secret *corev1.Secret) State {
	state := State{Image: string(secret.Data[StateImage]), UpgradingTo: string(secret.Data[StateUpgradingTo])}
	state.EngineLevel, _ = strconv.Atoi(string(secret.Data[StateEngineLevel]))
	for name := range secret.Data {
		if tenant, isErasure := strings.CutPrefix(name, StateErasurePrefix); isErasure {
			state.Erasures = append(state.Erasures, tenant)
		}
	}
	slices.Sort(state.Erasures)
	return state
}

// StateSecret builds the Secret of an empty State. It has no owner, as it goes with the volume.
func StateSecret(crew *v1alpha1.CrewMemory) *corev1.Secret {
	id := StateID(crew)
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: id.Namespace, Name: id.Name, Labels: id.Labels}, Type: stateType}
}
