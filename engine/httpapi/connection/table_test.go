package connection

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/test/enginetest"
)

var must = enginetest.Must

// A fixture serves /GROUP/MEMBER/ACTION. The action "wait" stands for a request in a queue: it reads no body,
// and ends only with its context. Any other is answered at once.
type fixture struct {
	t       *testing.T
	table   *Table
	address string
	// began gets whether each waiting request was admitted, and ended the group of each that was.
	began          chan bool
	ended, evicted chan string
}

func newFixture(t *testing.T, limit int) *fixture {
	t.Parallel()
	sockets, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f := &fixture{
		t: t, table: NewTable(limit), address: sockets.Addr().String(),
		began: make(chan bool, 1000), ended: make(chan string, 1000), evicted: make(chan string, 1000),
	}
	server := &http.Server{Handler: f, ReadHeaderTimeout: time.Hour}
	listener := f.table.Listen(server, sockets, Config{
		HeaderTimeout: time.Hour, OnEvict: func(state string) { f.evicted <- state }, Log: slog.Default(),
	})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { must(t, server.Close()) })
	return f
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := strings.Split(r.URL.Path, "/")
	conn := FromContext(r.Context())
	end, isOverShare := conn.BeginRequest(Owner{Group: path[1], Member: path[2]})
	defer end()
	if isOverShare || conn.ShouldClose() {
		w.Header().Set("Connection", "close")
	}
	if isOverShare {
		w.WriteHeader(http.StatusTooManyRequests)
	}
	if path[3] == "wait" {
		f.began <- !isOverShare
		if !isOverShare {
			<-r.Context().Done()
			f.ended <- path[1]
		}
	}
}

func (f *fixture) dial(sent string) net.Conn {
	conn, err := net.Dial("tcp", f.address)
	must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	must(f.t, conn.SetDeadline(time.Now().Add(2*time.Minute))) // only to end a test that has failed
	_, err = io.WriteString(conn, sent)
	must(f.t, err)
	return conn
}

func request(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: x\r\n\r\n" }

// call reports whether the connection was kept.
func (f *fixture) call(conn net.Conn, owner string) (isKept bool) {
	f.t.Helper()
	_, err := io.WriteString(conn, request(owner+"/answer"))
	must(f.t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(f.t, err)
	must(f.t, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		f.t.Fatalf("%s got %s", owner, response.Status)
	}
	return !response.Close
}

// queue sends waiting requests one by one, and counts those that were admitted.
func (f *fixture) queue(requests int, owner func(i int) string) (admitted int) {
	for i := range requests {
		conn := f.dial(request(owner(i) + "/wait"))
		if <-f.began {
			admitted++
		} else {
			_, _ = io.Copy(io.Discard, conn)
		}
	}
	return admitted
}

func always(owner string) func(int) string { return func(int) string { return owner } }

func TestALoneTenantGetsThreeQuartersAndOthersStillGetIn(t *testing.T) {
	f := newFixture(t, 40)
	if admitted := f.queue(100, always("/noisy/")); admitted != 30 {
		t.Errorf("%d requests were admitted, want 30", admitted)
	}
	if !f.call(f.dial(""), "/quiet/") || len(f.evicted) > 0 {
		t.Error("a connection was closed though there was room")
	}
}

func TestQueuedRequestsOfTheLargestTenantGiveWayBeforeAQuietTenantsIdleConnection(t *testing.T) {
	f := newFixture(t, 40)
	kept := f.dial("")
	f.call(kept, "/quiet/")
	f.queue(40, always("/first/"))
	for _, later := range []string{"/second/", "/third/"} {
		if admitted := f.queue(20, always(later)); admitted < 6 {
			t.Errorf("%s got only %d places", later, admitted)
		}
	}
	f.call(f.dial(""), "/quiet/")
	f.call(kept, "/quiet/")
	if state, group := <-f.evicted, <-f.ended; state != stateWorking || group != "first" {
		t.Errorf("a %s connection of %s was closed", state, group)
	}
}

func TestOneKeyGetsOneShareHoweverManyTenantsItNames(t *testing.T) {
	f := newFixture(t, 40)
	if admitted := f.queue(100, func(i int) string { return fmt.Sprint("/key/", i) }); admitted != 30 {
		t.Errorf("%d requests were admitted, want 30", admitted)
	}
	if admitted := f.queue(8, always("/quiet/")); admitted != 8 {
		t.Errorf("another tenant got %d of 8", admitted)
	}
}

func TestRepliesCloseTheConnectionsOfATenantThatKeepsTooMany(t *testing.T) {
	f := newFixture(t, 40)
	kept := 0
	for range 50 {
		if conn := f.dial(""); f.call(conn, "/noisy/") {
			kept++
		} else {
			_, _ = io.Copy(io.Discard, conn)
		}
	}
	if kept != 30 || len(f.evicted) > 0 {
		t.Errorf("%d were kept, want 30; %d were closed with no notice", kept, len(f.evicted))
	}
}

func TestTheOnlyPlaceGoesFromAnIdleConnectionToANewOne(t *testing.T) {
	f := newFixture(t, 1)
	first := f.dial("")
	f.call(first, "/a/")
	f.call(f.dial(""), "/b/")
	if _, err := first.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || <-f.evicted != stateIdle {
		t.Errorf("the first connection is still open: %v", err)
	}
}

func TestSilentConnectionsTakeNoPlaceAndTheOldestLeaveAFullLobby(t *testing.T) {
	const limit, extra = 8, 20
	f := newFixture(t, limit)
	oldest := f.dial("")
	var newest net.Conn
	for range limit*seatsPerPlace + extra - 1 {
		newest = f.dial("GET /")
	}
	f.call(f.dial(""), "/quiet/")
	if _, err := oldest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest connection is still open: %v", err)
	}
	if open, closed := f.table.Len(), len(f.evicted); open != 1 || closed < extra {
		t.Errorf("%d connections have a place, and %d were closed", open, closed)
	}
	_, err := io.WriteString(newest, "late//wait HTTP/1.1\r\nHost: x\r\n\r\n")
	must(t, err)
	if !<-f.began {
		t.Error("a slow client was refused")
	}
}

func TestARequestEndsWhenItsClientGoesAndLeavesNothingCounted(t *testing.T) {
	f := newFixture(t, 40)
	const post = "POST /a//wait HTTP/1.1\r\nHost: x\r\n"
	for _, sent := range []string{
		request("/a//wait"),
		request("/a//wait") + request("/a//next"),
		post + "Content-Length: 2\r\n\r\n{}",
		post + "Content-Length: 50000\r\n\r\n" + strings.Repeat(" ", 20000),
		post + "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n",
		post + "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n",
	} {
		conn := f.dial(sent)
		<-f.began
		must(t, conn.Close())
		<-f.ended
	}
	enginetest.Eventually(t, func() error {
		f.table.mu.Lock()
		defer f.table.mu.Unlock()
		if all := f.table.all; len(all.children)+all.connections+all.requests+all.busyChildren != 0 {
			return fmt.Errorf("still counted: %+v", all)
		}
		return nil
	})
}
