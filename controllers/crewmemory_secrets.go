package controllers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/pki"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/engine/auth"
)

type wantedSecret = *coreapply.SecretApplyConfiguration

// applySecret converges a Secret whose wanted content may depend on what it already holds.
func (c cluster) applySecret(ctx context.Context, id resources.Identity, build func(existing *corev1.Secret) (wantedSecret, error)) error {
	var existing corev1.Secret
	if err := c.find(ctx, id, &existing); err != nil {
		return err
	}
	wanted, err := build(&existing)
	if err != nil {
		return fmt.Errorf("build Secret %s: %w", id.Name, err)
	}
	_, err = apply(ctx, c, &existing, wanted, coreapply.ExtractSecret)
	return err
}

func (p *crewPass) applyCertificates(ctx context.Context) error {
	var authority pki.Pair
	err := p.applySecret(ctx, resources.AuthorityID(p.crew), func(existing *corev1.Secret) (_ wantedSecret, err error) {
		authority, err = pki.Authority(resources.PairIn(existing), p.crew.Name+" CA", time.Now())
		return resources.AuthoritySecret(p.crew, authority), err
	})
	if err != nil {
		return err
	}
	p.operator.caCert = authority.Cert
	return p.applySecret(ctx, resources.CertificateID(p.crew), func(existing *corev1.Secret) (wantedSecret, error) {
		leaf, err := pki.Leaf(resources.PairIn(existing), authority, resources.Hosts(p.crew), time.Now())
		return resources.CertificateSecret(p.crew, leaf), err
	})
}

// applyKeys is the only writer of the keys file, so tenants that arrive together share one write.
func (p *crewPass) applyKeys(ctx context.Context) error {
	err := p.applySecret(ctx, resources.OperatorKeyID(p.crew), func(existing *corev1.Secret) (wantedSecret, error) {
		p.operator.token = keptOrNewToken(existing, p.crew, operatorKeyID)
		return resources.OperatorKeySecret(p.crew, p.operator.token), nil
	})
	if err != nil {
		return err
	}
	keys, err := p.tenantKeys(ctx)
	if err != nil {
		return err
	}
	keys = append(keys, keyEntry(p.operator.token, auth.AllTenants, auth.Admin))
	return p.applySecret(ctx, resources.KeysID(p.crew), func(*corev1.Secret) (wanted wantedSecret, err error) {
		wanted, p.keysDigest, err = resources.KeysSecret(p.crew, keys)
		return wanted, err
	})
}

func (p *crewPass) tenantKeys(ctx context.Context) ([]auth.Key, error) {
	tenants, err := p.tenantsOf(ctx, p.crew)
	if err != nil {
		return nil, fmt.Errorf("list the tenants: %w", err)
	}
	var keys []auth.Key
	for i := range tenants {
		token, err := p.tenantToken(ctx, &tenants[i])
		if err != nil {
			return nil, err
		}
		if token != "" {
			keys = append(keys, keyEntry(token, tenants[i].Name, auth.Read, auth.Write))
		}
	}
	slices.SortFunc(keys, func(a, b auth.Key) int { return strings.Compare(a.ID, b.ID) })
	return keys, nil
}

// tenantToken returns a tenant's token, or "" if it has none to honour.
func (p *crewPass) tenantToken(ctx context.Context, tenant *v1alpha1.MemoryTenant) (string, error) {
	if tenant.DeletionTimestamp != nil || tenant.Status.SecretName == "" && !p.isCached(ctx, tenant) {
		return "", nil
	}
	var secret corev1.Secret
	err := p.find(ctx, resources.TenantSecretID(tenant), &secret)
	if _, nameTaken := errors.AsType[*notReadyError](err); nameTaken {
		return "", nil // the tenant reports it, and the others must not suffer
	}
	return tokenIn(&secret, tenant, tenantKeyID(tenant)), err
}

// isCached spares the API server a read for each tenant that is still waiting for its Secret.
func (p *crewPass) isCached(ctx context.Context, tenant *v1alpha1.MemoryTenant) bool {
	return p.Get(ctx, client.ObjectKey{Namespace: tenant.Namespace, Name: tenant.SecretName()}, &corev1.Secret{}) == nil
}
