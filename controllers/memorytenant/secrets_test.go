package memorytenant

import (
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
)

func TestAUsersKeyMustBeOneLongLineOfVisibleASCII(t *testing.T) {
	shortest := strings.Repeat("k", 24)
	for value, want := range map[string]string{
		shortest:                 shortest,
		shortest + "\r\n":        shortest,
		shortest[1:]:             "",
		shortest + " k":          "",
		shortest + "é":           "",
		strings.Repeat("k", 513): "",
	} {
		token, err := tokenIn(map[string][]byte{"key": []byte(value)}, v1alpha1.SecretKeyRef{Key: "key"})
		if token != want || kube.IsStalled(err) != (want == "") {
			t.Errorf("%q gives %q, %v", value, token, err)
		}
	}
}
