package kube

import (
	"errors"
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

func TestTheFirstOfTheMostSevereErrorsIsReported(t *testing.T) {
	wait, stall, failure := Waiting("Wait", ""), Stalled("Stall", ""), errors.New("failure")
	invalid := apierrors.NewInvalid(schema.GroupKind{}, "", nil)
	for name, c := range map[string]struct {
		errs   []error
		reason string
	}{
		"none":                      {[]error{nil, nil}, ""},
		"the first wait":            {[]error{nil, wait, Waiting("Later", "")}, "Wait"},
		"a stall over a wait":       {[]error{wait, stall}, "Stall"},
		"a wrapped stall":           {[]error{wait, fmt.Errorf("step: %w", stall)}, "Stall"},
		"a refused object stalls":   {[]error{wait, invalid}, v1alpha1.ReasonSpecRefused},
		"a failure over everything": {[]error{stall, failure}, v1alpha1.ReasonReconcileFailed},
	} {
		if got := Cause(MostSevere(c.errs...)).Reason; got != c.reason {
			t.Errorf("%s: got %q, want %q", name, got, c.reason)
		}
	}
}
