package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// A noise is what each of a noisy tenant's clients does, again and again.
type noise struct {
	name    string
	clients int
	unit    string
	prepare func(s server, tenant string) repetition
}

// A repetition returns how many of its noise's units it got done.
type repetition func(context.Context) int64

var noises = []noise{
	{"exact-searches", 16, "searches", exactSearch},
	{"heavy-filters", 16, "sent", heavyFilter},
	{"bulk-loads", 4, "records", bulkLoad},
	{"exports", 2, "KiB", export},
	{"stalled-uploads", 150, "sent", stalledUpload},
	{"small-writes", 32, "writes", smallWrite},
	{"deletes", 1, "records", loadAndDelete},
}

func exactSearch(s server, tenant string) repetition {
	body := fmt.Appendf(nil, `{"query_vector":%s,"top_k":100,"index":"exact"}`, s.vectors[0])
	return func(ctx context.Context) int64 { return min(1, s.makeNoise(ctx, tenant, query, body)) }
}

// heavyFilter has 1,000 ranges that each pass most records, and gives up after about half a second.
func heavyFilter(s server, tenant string) repetition {
	ranges := make([]string, 1000)
	for i := range ranges {
		ranges[i] = fmt.Sprintf(`{"crew_created_at":{"$gte":"2023-11-14T23:%02d:%02d"}}`, i/60, i%60)
	}
	body := []byte(`{"filter":{"$or":[` + strings.Join(ranges, ",") + `]}}`)
	return func(ctx context.Context) int64 {
		ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond+mathrand.N(500*time.Millisecond))
		defer cancel()
		s.makeNoise(ctx, tenant, "POST /api/v1/documents/count", body)
		return 1
	}
}

const batchSize = 256

// newDocuments numbers those that the noises add.
var newDocuments atomic.Int64

// batches returns a function that gives the same documents under new ids, which costs the client little.
func batches(s server, size int) func() []byte {
	body := []byte{'['}
	var idOffsets []int
	for i := range size {
		idOffsets = append(idOffsets, len(body)+len(`{"id":"`))
		body = append(s.appendDocument(body, i), ',')
	}
	body[len(body)-1] = ']'
	return func() []byte {
		for _, offset := range idOffsets {
			copy(body[offset:], documentID(noisyRecords+int(newDocuments.Add(1))))
		}
		return body
	}
}

func bulkLoad(s server, tenant string) repetition {
	next := batches(s, batchSize)
	return func(ctx context.Context) int64 { return batchSize * min(1, s.makeNoise(ctx, tenant, putBatch, next())) }
}

func smallWrite(s server, tenant string) repetition {
	next := batches(s, 1)
	return func(ctx context.Context) int64 { return min(1, s.makeNoise(ctx, tenant, putBatch, next())) }
}

func loadAndDelete(s server, tenant string) repetition {
	load := bulkLoad(s, tenant)
	return func(ctx context.Context) (records int64) {
		s.makeNoise(ctx, tenant, "POST /api/v1/documents/delete", []byte(`{"all":true}`))
		for range 8 {
			records += load(ctx)
		}
		return records
	}
}

func export(s server, tenant string) repetition {
	return func(ctx context.Context) int64 { return s.makeNoise(ctx, tenant, "GET /api/v1/export", nil) >> 10 }
}

// stalledUpload sends the start of a batch, and comes back a second after the server has closed its connection.
func stalledUpload(s server, tenant string) repetition {
	return func(ctx context.Context) int64 {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", s.Address)
		if err != nil {
			return 0
		}
		defer connection.Close()
		defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
		_, _ = fmt.Fprintf(connection, "%s HTTP/1.1\r\nHost: engine\r\nAuthorization: Bearer key\r\n"+
			"X-Tenant-ID: %s\r\nContent-Length: 1000000\r\n\r\n[{", putBatch, tenant)
		_, _ = io.Copy(io.Discard, connection)
		sleep(ctx, time.Second)
		return 1
	}
}

// noisyClient shares no connection with the quiet tenant.
var noisyClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}}

// makeNoise returns the size of a successful reply, or 0. A noisy tenant may be asked to come back later.
func (s server) makeNoise(ctx context.Context, tenant, route string, body []byte) int64 {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, "http://"+s.Address+path, bytes.NewReader(body))
	if err != nil {
		s.b.Error(err)
		return 0
	}
	request.Header = http.Header{"Authorization": {"Bearer key"}, "X-Tenant-Id": {tenant}}
	if route == putBatch {
		request.Header.Set("Idempotency-Key", rand.Text())
	}
	response, err := noisyClient.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	size, _ := io.Copy(io.Discard, response.Body)
	switch response.StatusCode {
	case http.StatusOK:
		return size
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		sleep(ctx, 10*time.Millisecond)
	default:
		s.b.Errorf("%s: status %d", route, response.StatusCode)
	}
	return 0
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
