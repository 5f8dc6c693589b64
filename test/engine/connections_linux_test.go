package engine

import (
	"fmt"
	"strings"
	"testing"
)

func TestFloodsOfConnectionsStayWithinTheLimit(t *testing.T) {
	t.Parallel()
	const connections = 150
	s := startShared(t, true, fmt.Sprint("--memory-limit-bytes=", memoryLimit))
	headers := func(n int) string {
		return strings.Join(generate(n, func(i int) string { return fmt.Sprintf("%x:", i) }), "\n")
	}
	s.flood(t, 4*connections, stalls["nothing"])
	for _, request := range []string{
		head(putOne, noisy, noisy, "Content-Length: 32000", "Cookie: "+strings.Repeat("x", 16000)) + bodyStart[:31000],
		head(putOne, noisy, noisy, "Content-Length: 32000", headers(750)),
		"GET / HTTP/1.1\r\n" + headers(10000),
	} {
		s.flood(t, connections, sendsAlways(request))
		s.expectOthersServed(t)
	}
	killWithinLimit(t, s.server)
}
