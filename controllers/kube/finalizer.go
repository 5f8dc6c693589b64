package kube

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// finalizer is on a resource only while its deletionPolicy is Delete. Retain leaves nothing that must be done at
// deletion, so by default a missing operator blocks no deletion.
const finalizer = "crewmemory.dev/erase"

// HasFinalizer reports whether a resource has the operator's finalizer.
func HasFinalizer(resource client.Object) bool {
	return controllerutil.ContainsFinalizer(resource, finalizer)
}

// SetFinalizer adds or removes the operator's finalizer.
func SetFinalizer(ctx context.Context, writer client.Writer, resource client.Object, isWanted bool) error {
	if HasFinalizer(resource) == isWanted {
		return nil
	}
	patch := lockedPatchFrom(resource)
	if isWanted {
		controllerutil.AddFinalizer(resource, finalizer)
	} else {
		controllerutil.RemoveFinalizer(resource, finalizer)
	}
	if err := writer.Patch(ctx, resource, patch); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("write the finalizer: %w", err)
	}
	return nil
}
