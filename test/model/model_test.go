// Package model checks the engine against a brute-force statement of its rules, by sending
// both the same random requests. The rules share no code with the engine.
//
// The seed is fixed. To explore further:
//
//	go test ./test/model -rapid.seed=0 -rapid.checks=1000
package model

import (
	"flag"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"crewmemory.dev/warm-operator/test/postgrestest"
)

func TestMain(m *testing.M) {
	// These are only defaults: the command line is parsed later.
	for name, value := range map[string]string{"seed": "1", "checks": "12", "steps": "108", "nofailfile": "true"} {
		if os.Getenv("RAPID_"+strings.ToUpper(name)) != "" {
			continue
		}
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(postgrestest.Main(m.Run))
}

// A run is a server, and the model of what it should hold.
type run struct {
	*server
	tenants []*tenantModel
	// keyed holds the writes that were sent with an Idempotency-Key.
	keyed []write
	// reached is shared by all the runs of a test.
	reached coverage
}

// A step is one action on one tenant.
type step struct {
	*rapid.T
	*run
	*tenantModel
}

func TestEngineAgreesWithModel(t *testing.T) {
	t.Parallel()
	checkAgainstModel(t, embedded)
}

func TestTwoReplicasAgreeWithModel(t *testing.T) {
	t.Parallel()
	url := postgrestest.URL(t)
	checkAgainstModel(t, func(*rapid.T) []opener { return twoOnPostgres(url, postgrestest.Schema(t)) })
}

func checkAgainstModel(t *testing.T, newStorage func(*rapid.T) []opener) {
	reached := coverage{}
	rapid.Check(t, func(t *rapid.T) {
		r := &run{
			reached: reached,
			server:  newServer(t, newStorage(t)),
			tenants: []*tenantModel{{name: "acme", content: noContent()}, {name: "other", content: noContent()}},
		}
		step{t, r, r.tenants[0]}.load()
		// Most steps go to the large tenant.
		tenant := rapid.SampledFrom([]int{0, 0, 0, 1})
		actions := map[string]func(*rapid.T){}
		for name, actionsOfKind := range map[string][]func(step){
			"aggregate": {step.aggregate},
			"count":     {step.count, step.count, step.dryRun},
			"list":      {step.list, step.list, step.order},
			"look":      {step.query, step.query, step.fetch, step.info},
			"rank":      {step.rank},
			"touch":     {step.touch},
			"write": {
				step.put, step.batch, step.change, step.replace, step.patch,
				step.deleteSelected, step.deleteByPath, step.retry,
			},
			"maintenance": {
				step.retry, step.cleanup, step.reopen, step.setQuota, step.deleteMost,
				step.deleteTenant, step.load, step.retry, step.setQuota,
			},
		} {
			actions[name] = func(t *rapid.T) {
				s := step{t, r, r.tenants[tenant.Draw(t, "tenant")]}
				actionsOfKind[s.intN(len(actionsOfKind))](s)
			}
		}
		t.Repeat(actions)
		for _, tenant := range r.tenants {
			step{t, r, tenant}.checkAllDocuments()
		}
	})
	reached.check(t)
}
