package controllers

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
)

// A scope sorts the namespaces to watch by whether the operator may read them. A deleted namespace takes
// the operator's Role with it, and a cache that waited for it would keep all the others from being served.
type scope struct {
	reader    client.Reader
	allowed   []string
	forbidden []string
}

func findScope(ctx context.Context, config *rest.Config, scheme *runtime.Scheme, namespaces []string) (*scope, error) {
	reader, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return nil, err
	}
	s := &scope{reader: reader}
	for _, namespace := range namespaces {
		switch err := s.checkAccess(ctx, namespace); {
		case err == nil:
			s.allowed = append(s.allowed, namespace)
		case apierrors.IsForbidden(err):
			ctrl.LoggerFrom(ctx).Error(err, "a namespace is left out, as it is gone or lacks the operator's Role",
				"namespace", namespace)
			s.forbidden = append(s.forbidden, namespace)
		default:
			return nil, fmt.Errorf("read namespace %s: %w", namespace, err)
		}
	}
	// No namespaces would mean all of them.
	if len(s.allowed) == 0 && len(s.forbidden) > 0 {
		return nil, fmt.Errorf("the operator may read none of the namespaces %q", s.forbidden)
	}
	return s, nil
}

func (s *scope) checkAccess(ctx context.Context, namespace string) error {
	return s.reader.List(ctx, &v1alpha1.CrewMemoryList{}, client.InNamespace(namespace), client.Limit(1))
}

// Start stops the manager once a forbidden namespace can be read, since a running cache cannot add a namespace.
func (s *scope) Start(ctx context.Context) error {
	for began := time.Now(); len(s.forbidden) > 0; {
		for _, namespace := range s.forbidden {
			if s.checkAccess(ctx, namespace) == nil {
				return fmt.Errorf("restarting to serve namespace %s", namespace)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(kube.Backoff(began, time.Second)):
		}
	}
	return nil
}
