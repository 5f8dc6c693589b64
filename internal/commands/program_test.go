package commands

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// invocation is one command line, run against a fake server whose tenant has two records and a replaced store.
type invocation struct {
	stdout, stderr strings.Builder
	err            error
	// connected is the tenant and the access that the command asked for.
	connected string
	// writes are the requests that would have changed the tenant.
	writes []string
}

const replacedJSON = `{"store": "OLD", "records": 2, "expires_at": "2030-01-02T00:00:00Z"}`

func (s *invocation) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	switch route := strings.TrimPrefix(r.URL.RequestURI(), "/api/v1/"); route {
	case "stats":
		fmt.Fprint(w, `{"documents": 2}`)
	case "replaced":
		fmt.Fprint(w, `{"replaced": [`+replacedJSON+`]}`)
	default:
		s.writes = append(s.writes, r.Method+" "+route)
		fmt.Fprint(w, `{"store": "NEW", "records": 1, "replaced": `+replacedJSON+`}`)
	}
}

func run(t *testing.T, p Program, stdin string, args ...string) *invocation {
	s := &invocation{}
	server := httptest.NewServer(s)
	defer server.Close()
	p.Streams = &terminal.Streams{In: strings.NewReader(stdin), Out: &s.stdout, Err: &s.stderr}
	p.Connect = func(_ *cobra.Command, name string, access Access) (*Tenant, error) {
		s.connected = fmt.Sprintf("%q %d", name, access)
		engine, err := client.New(client.Config{URL: server.URL})
		commandLine := func(command string) string { return "program " + command }
		return &Tenant{Client: engine, Name: "team/acme", CommandLine: commandLine}, err
	}
	root := &cobra.Command{Use: "program", SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(Export(p), Import(p), Undo(p))
	root.SetArgs(args)
	s.err = root.ExecuteContext(t.Context())
	return s
}

func TestTheTenantIsAnArgumentOnlyInAProgramThatTakesOne(t *testing.T) {
	named, implied := Program{TakesTenant: true}, Program{}
	for _, test := range []struct {
		program         Program
		args            string
		connected, fail string
	}{
		{program: named, args: "undo acme", connected: fmt.Sprintf(`"acme" %d`, ReadWrite)},
		{program: named, args: "undo acme --list", connected: fmt.Sprintf(`"acme" %d`, PreferReadOnly)},
		{program: named, args: "undo", fail: "expected 'program undo TENANT [STORE]'"},
		{program: named, args: "export file", fail: "expected 'program export TENANT FILE'"},
		{program: implied, args: "undo OLD", connected: fmt.Sprintf(`"" %d`, ReadWrite)},
		{program: implied, args: "undo acme OLD", fail: "expected 'program undo [STORE]'"},
		{program: implied, args: "import acme file", fail: "the tenant is WARM_TENANT_ID"},
	} {
		got := run(t, test.program, "", strings.Fields(test.args)...)
		if got.connected != test.connected || (got.err == nil) != (test.fail == "") ||
			!strings.Contains(fmt.Sprint(got.err), test.fail) {
			t.Errorf("%s: connected to %s, and got %v", test.args, got.connected, got.err)
		}
	}
}

func TestOnlyAProgramThatConfirmsNeedsYesToReplaceOrErase(t *testing.T) {
	file := string(emptyExport(t))
	for args, write := range map[string]string{
		"import - --replace": "POST import?replace=true",
		"undo OLD --discard": "DELETE replaced/OLD",
	} {
		plain := strings.Fields(args)
		withYes := append(slices.Clip(plain), "--yes")
		for _, done := range []*invocation{
			run(t, Program{}, file, plain...),
			run(t, Program{Confirms: true}, file, withYes...),
		} {
			if done.err != nil || !slices.Equal(done.writes, []string{write}) {
				t.Errorf("%s: got %v and %q", args, done.err, done.writes)
			}
		}
		for cause, refused := range map[string]*invocation{
			"unknown flag: --yes": run(t, Program{}, file, withYes...),
			"nobody can be asked": run(t, Program{Confirms: true}, file, plain...),
		} {
			if !strings.Contains(fmt.Sprint(refused.err), cause) || len(refused.writes) > 0 {
				t.Errorf("%s: got %v and %q, want %s", args, refused.err, refused.writes, cause)
			}
		}
	}
}

func TestTheUndoHintIsInTheProgramsWordsAndApartFromTheResult(t *testing.T) {
	const hint = "What it held before (2 records) is kept until 2030-01-02T00:00:00Z. " +
		"To get that back: program undo OLD\n"
	got := run(t, Program{}, "", "undo")
	if got.err != nil || got.stdout.String() != "1 record put back in team/acme\n" || got.stderr.String() != hint {
		t.Errorf("got %v, %q and %q", got.err, &got.stdout, &got.stderr)
	}
}
