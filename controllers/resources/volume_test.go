package resources

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

func TestAClaimFitsWhateverItsSizeUnlessTheClassesDiffer(t *testing.T) {
	crew := func(size string, class *string) *v1alpha1.CrewMemory {
		volume := &v1alpha1.Volume{Size: new(resource.MustParse(size)), StorageClassName: class}
		return &v1alpha1.CrewMemory{Spec: v1alpha1.CrewMemorySpec{
			InputDim: 3, Storage: v1alpha1.Storage{Volume: volume},
		}}
	}
	for name, c := range map[string]struct {
		earlier, later *v1alpha1.CrewMemory
		mismatch       string
	}{
		"it has grown":         {crew("9Gi", nil), crew("5Gi", nil), ""},
		"of the default class": {crew("5Gi", new("standard")), crew("5Gi", nil), ""},
		"of another class": {
			crew("5Gi", new("standard")), crew("5Gi", new("fast")), `its storage class is "standard", not "fast"`,
		},
		"where none is wanted": {
			crew("5Gi", new("standard")), crew("5Gi", new("")), `its storage class is "standard", not ""`,
		},
	} {
		if got := ClaimMismatch(Claim(c.earlier), Claim(c.later)); got != c.mismatch {
			t.Errorf("%s: got %q, want %q", name, got, c.mismatch)
		}
	}
}
