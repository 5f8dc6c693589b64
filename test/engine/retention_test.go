package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestAnUnusedDocumentVanishesFromEveryFileWithNoRestartOrLoad(t *testing.T) {
	t.Parallel()
	keys := filepath.Join(t.TempDir(), "keys.json")
	must(t, os.WriteFile(keys, []byte(`{"keys": []}`), 0o600))
	s := start(t, 4, "--keys-file="+keys)
	kept := s.document("kept", "plain", object{})
	s.as("a").ok(t, putBatch, []document{kept, s.document(secret, secret, object{"used": time.Now()})})
	must(t, s.Stop(syscall.SIGTERM))
	s.start(t)

	must(t, os.WriteFile(keys, []byte(`{"keys": [], "retention": {"a": {"unused_for": "1s", "time_key": "used"}}}`), 0))
	s.AwaitLog(t, `"action":"expire","outcome":"done","tenant":"a","key_id":"","count":1`)
	eventually(t, func() error { return s.checkNoFileHas(t, secret) })
	metrics := string(s.as("a").ok(t, "GET /metrics", nil).Body)
	for _, want := range []string{`warm_tenant_expired_total{tenant="a"} 1`, "warm_tenants_open 0"} {
		if !strings.Contains(metrics, want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}

	before := s.usage(t).Tenants["a"]
	s.kill()
	s.start(t)
	eventually(t, func() error {
		if after := s.usage(t).Tenants["a"]; after.Expired != 1 || !after.LastExpiry.Equal(before.LastExpiry) {
			return fmt.Errorf("the usage was %+v, and is %+v", before, after)
		}
		return nil
	})
	s.as("a").expectContents(t, contents{}.put(kept))
	s.expectNoErrorLogged(t)
}
