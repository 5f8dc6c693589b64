package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/internal/commands"
)

const enginePort = 8443

var errForeignSecret = errors.New("it is not this tenant's")

// connection is a port-forward to a tenant's engine, which has accepted the tenant's key. It must be closed.
type connection struct {
	*commands.Tenant
	config engineclient.Config
	secret *corev1.Secret
	crew   *v1alpha1.CrewMemory
}

// connect does not require the tenant to be Ready, because most causes of not being ready leave its key working.
func connect(ctx context.Context, c cluster, name string, access commands.Access) (*connection, error) {
	tenant := &v1alpha1.MemoryTenant{}
	if err := c.get(ctx, name, tenant); err != nil {
		return nil, err
	}
	crew, err := c.getActiveCrew(ctx, tenant.Spec.CrewMemoryRef.Name)
	if err != nil {
		return nil, err
	}
	secret, err := chooseSecret(ctx, c, tenant, access)
	if err != nil {
		return nil, err
	}
	config := engineclient.Config{
		URL:            secretValue(secret, "WARM_URL"),
		APIKey:         secretValue(secret, "WARM_API_KEY"),
		Tenant:         tenant.Name,
		Caller:         c.whoAmI(ctx),
		CACert:         []byte(secretValue(secret, "WARM_CA_CERT")),
		ConnectTimeout: 30 * time.Second,
		RequestTimeout: c.config.Timeout,
		Dial:           engineDialer(c, crew),
	}
	engine, err := engineclient.New(config)
	if err != nil {
		return nil, fmt.Errorf("read Secret %s: %w", secret.Name, err)
	}
	info, err := engine.Info(ctx)
	if err != nil {
		engine.Close()
		err = fmt.Errorf("connect to CrewMemory %s through a port-forward: %w", crew.Name, engineclient.WithoutURL(err))
		return nil, withReadiness(err, tenant)
	}
	connected := &commands.Tenant{
		Client:      engine,
		Name:        tenant.Namespace + "/" + tenant.Name,
		ServerInfo:  info,
		CommandLine: func(command string) string { return c.commandLine(command, tenant.Name) },
		OnEvent:     eventRecorder{cluster: c, tenant: tenant, user: config.Caller}.record,
	}
	return &connection{Tenant: connected, config: config, secret: secret, crew: crew}, nil
}

// engineDialer chooses a pod for each connection, so that env keeps working when the engine restarts.
func engineDialer(c cluster, crew *v1alpha1.CrewMemory) engineclient.DialFunc {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		selector, err := labels.Parse(crew.Status.Selector)
		if err != nil {
			return nil, err
		}
		pod, err := c.findReadyPod(ctx, selector)
		if err != nil {
			return nil, err
		}
		if pod == nil {
			return nil, fmt.Errorf("no pod is ready; see 'kubectl warm status %s -n %s'", crew.Name, crew.Namespace)
		}
		return c.dialPod(pod, enginePort)
	}
}

func chooseSecret(
	ctx context.Context, c cluster, tenant *v1alpha1.MemoryTenant, access commands.Access,
) (*corev1.Secret, error) {
	readOnlyName := tenant.Spec.ReadOnlySecretName
	switch {
	case access == commands.ReadOnly && readOnlyName == "":
		return nil, fmt.Errorf("MemoryTenant %s has no read-only key; set its spec.readOnlySecretName", tenant.Name)
	case access == commands.ReadOnly:
		return getTenantSecret(ctx, c, tenant, readOnlyName)
	case access == commands.PreferReadOnly && readOnlyName != "":
		secret, err := getTenantSecret(ctx, c, tenant, readOnlyName)
		if !isNotFoundOrForbidden(err) && !errors.Is(err, errForeignSecret) {
			return secret, err
		}
	}
	return getTenantSecret(ctx, c, tenant, tenant.SecretName())
}

// getTenantSecret checks whose Secret it is, because a tenant's spec can name any Secret, even the operator's.
func getTenantSecret(
	ctx context.Context, c cluster, tenant *v1alpha1.MemoryTenant, name string,
) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	err := c.get(ctx, name, secret)
	if apierrors.IsNotFound(err) && isHeld(&tenant.Status.Status) {
		err = fmt.Errorf("the tenant gets no key while its records are missing; restore them, or before an import "+
			"stop its crews and run: %s --tenant %s",
			c.commandLine("start-empty", tenant.Spec.CrewMemoryRef.Name), tenant.Name)
	}
	if err != nil {
		return nil, withReadiness(err, tenant)
	}
	if string(secret.Data["WARM_TENANT_ID"]) != tenant.Name {
		return nil, withReadiness(fmt.Errorf("read Secret %s: %w", name, errForeignSecret), tenant)
	}
	return secret, nil
}

func secretValue(secret *corev1.Secret, key string) string {
	return strings.TrimSpace(string(secret.Data[key]))
}

func isNotFoundOrForbidden(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
}
