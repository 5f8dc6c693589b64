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
)

// A scope sorts the namespaces to watch by whether the operator may read them. A deleted namespace takes
// the operator's Role with it, and a cache that waited for it would keep all the others from being served.
type scope struct {
	reader       client.Reader
	open, closed []string
}

func findScope(ctx context.Context, config *rest.Config, scheme *runtime.Scheme, namespaces []string) (_ *scope, err error) {
	s := &scope{}
	if s.reader, err = client.New(config, client.Options{Scheme: scheme}); err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		switch err := s.probe(ctx, namespace); {
		case err == nil:
			s.open = append(s.open, namespace)
		case apierrors.IsForbidden(err):
			ctrl.LoggerFrom(ctx).Error(err, "a namespace is left out, as it is gone or lacks the operator's Role", "namespace", namespace)
			s.closed = append(s.closed, namespace)
		default:
			return nil, fmt.Errorf("read namespace %s: %w", namespace, err)
		}
	}
	// No namespaces would mean all of them.
	if len(s.open) == 0 && len(s.closed) > 0 {
		return nil, fmt.Errorf("the operator may read none of the namespaces %q", s.closed)
	}
	return s, nil
}

func (s *scope) probe(ctx context.Context, namespace string) error {
	return s.reader.List(ctx, &v1alpha1.CrewMemoryList{}, client.InNamespace(namespace), client.Limit(1))
}

// Start stops the manager once a closed namespace has opened, since a cache cannot take on another.
func (s *scope) Start(ctx context.Context) error {
	for began := time.Now(); len(s.closed) > 0; {
		for _, namespace := range s.closed {
			if s.probe(ctx, namespace) == nil {
				return fmt.Errorf("restarting to serve namespace %s", namespace)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(backOff(began, time.Second)):
		}
	}
	return nil
}
