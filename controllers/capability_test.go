package controllers_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"sync/atomic"
	"testing"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/kubetest"
)

// withEditedInfo puts a proxy between the operator and the real engines, which edits their replies to /info.
// certificate is the one that the engines serve, or nil if they have TLS disabled.
func withEditedInfo(t *testing.T, certificate *tls.Certificate, edit func(map[string]any)) func(*controllers.Options) {
	scheme, trusted := "http", x509.NewCertPool()
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext: kubetest.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: trusted},
		},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = scheme
			r.Out.URL.Host = r.In.Host
		},
		ModifyResponse: func(response *http.Response) error { return editInfo(response, edit) },
	})
	if certificate == nil {
		proxy.Start()
	} else {
		scheme = "https"
		trusted.AddCert(certificate.Leaf)
		proxy.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
		proxy.StartTLS()
	}
	t.Cleanup(proxy.Close)
	return func(o *controllers.Options) {
		o.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, proxy.Listener.Addr().String())
		}
	}
}

func editInfo(response *http.Response, edit func(map[string]any)) error {
	if response.Request.URL.Path != "/api/v1/info" || response.StatusCode != http.StatusOK {
		return nil
	}
	defer response.Body.Close()
	var info map[string]any
	if err := json.NewDecoder(response.Body).Decode(&info); err != nil {
		return err
	}
	edit(info)
	content, err := json.Marshal(info)
	response.Body = io.NopCloser(bytes.NewReader(content))
	response.Header.Del("Content-Length")
	return err
}

// withoutCapabilities hides capabilities from the operator until isUpgraded is set. It needs TLS disabled.
func withoutCapabilities(t *testing.T, isUpgraded *atomic.Bool, hidden ...wire.Capability) func(*controllers.Options) {
	isHidden := func(capability wire.Capability) bool { return slices.Contains(hidden, capability) }
	return withEditedInfo(t, nil, func(info map[string]any) {
		if !isUpgraded.Load() {
			info["capabilities"] = slices.DeleteFunc(wire.Capabilities(), isHidden)
		}
	})
}

func withOutdatedEngines(t *testing.T, isUpgraded *atomic.Bool) func(*controllers.Options) {
	return withoutCapabilities(t, isUpgraded, wire.Capabilities()...)
}

func TestAnEngineThatCannotEraseKeepsTheErasureUntilItCan(t *testing.T) {
	var isUpgraded atomic.Bool
	n := newNamespace(t, withoutCapabilities(t, &isUpgraded, wire.CapabilityErasure))
	s := tenancyIn(n, crewSpec(n, "{inputDim: 3, tls: {disabled: true}}"))
	doomed := s.addTenant("doomed", "deletionPolicy: Delete")
	s.settle(doomed)
	s.Must(s.Client.Delete(t.Context(), doomed))
	expectMessage(t, s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonEngineOutdated),
		"too old for deletionPolicy: Delete; set spec.image of CrewMemory research to a newer one")
	s.settle(s.acme)

	isUpgraded.Store(true)
	s.RefreshUntil(func() error { return s.isGone(doomed) })
	s.awaitEvent("TenantErased")
	s.AwaitReady(s.crew)
}

func TestAnOperatorThatRestartsRemembersWhatTheEngineLacks(t *testing.T) {
	n := kubetest.NewNamespace(t, admin)
	outdated := withoutCapabilities(t, new(atomic.Bool), wire.CapabilityQuotas)
	o := startOperator(n, outdated)
	s := tenancyIn(n, crewSpec(n, "{inputDim: 3, tls: {disabled: true}}"))
	s.AwaitReady(s.crew)
	absences["hibernated"].begin(s)
	o.stop()

	s.edit(s.acme, "quota: {records: 1}")
	startOperator(n, outdated)
	expectMessage(t, s.Await(s.acme, v1alpha1.ConditionStalled, v1alpha1.ReasonEngineOutdated), "too old for quota")
	s.Must(holds(s.keysFile().Quotas == nil, "the engine would wake to a keys file with a quota"))
}

func TestAnOutdatedEngineGetsOnlyWhatItCanRead(t *testing.T) {
	var isUpgraded atomic.Bool
	n := newNamespace(t, withOutdatedEngines(t, &isUpgraded))
	s := tenancyIn(n, v1alpha1.CrewMemorySpec{
		InputDim: 3, TLS: v1alpha1.TLS{Disabled: true}, Monitoring: &v1alpha1.Monitoring{},
	})
	expectMessage(t, s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonEngineOutdated),
		"too old for monitoring")
	s.bringKey("vault", firstOwnKey)
	bounded, own := s.addTenant("bounded", "quota: {records: 1}"), s.addTenant("own", "key: {secretRef: {name: vault}}")
	expectMessage(t, s.Await(bounded, v1alpha1.ConditionStalled, v1alpha1.ReasonEngineOutdated), "too old for quota")
	expectMessage(t, s.Await(own, v1alpha1.ConditionStalled, v1alpha1.ReasonEngineOutdated),
		"too old for key.secretRef")
	s.RefreshUntil(func() error { return s.opens("bounded", s.keyIn("bounded-memory")) })
	file := s.keysFile()
	readsMetrics := func(key auth.Key) bool { return slices.Contains(key.Scopes, auth.Metrics) }
	s.Must(holds(file.Quotas == nil && !slices.ContainsFunc(file.Keys, readsMetrics) && !s.isInKeysFile(firstOwnKey),
		"the keys file is %+v", file))

	s.edit(s.crew, "image: newer, pod: {imagePullSecrets: [{name: unlabelled}]}")
	s.Await(s.crew, v1alpha1.ConditionStalled, v1alpha1.ReasonSecretNotUsable)
	s.Must(holds(s.keysFile().Quotas == nil, "the old pod, which still runs, gets a quota"))

	isUpgraded.Store(true)
	s.edit(s.crew, "monitoring: null, image: null, pod: null")
	s.settle(bounded, own)
	s.Must(holds(s.keysFile().Quotas["bounded"].Records == 1, "a newer engine gets no quota"))
}

func TestAnOutdatedEngineIsUpgradedAutomatically(t *testing.T) {
	n, outdated := kubetest.NewNamespace(t, admin), withOutdatedEngines(t, new(atomic.Bool))
	o := startOperator(n, outdated)
	crew := n.CrewMemory("research", crewSpec(n, "{inputDim: 3, tls: {disabled: true}, monitoring: {}}"))
	n.StartPod(crew)
	n.Await(crew, v1alpha1.ConditionStalled, v1alpha1.ReasonEngineOutdated)
	o.stop()
	startOperator(n, outdated, withDefaultImage("warm-server:9.0.0"),
		func(o *controllers.Options) { o.AutoUpgrade = true })
	awaitImage(n, crew, "warm-server:9.0.0")
	n.Await(crew, v1alpha1.ConditionReconciling, v1alpha1.ReasonEngineStarting)
}
