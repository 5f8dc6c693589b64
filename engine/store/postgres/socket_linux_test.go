package postgres

import (
	"net"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sys/unix"

	"crewmemory.dev/warm-operator/test/postgrestest"
)

func TestTheSocketHasTheURLsKeepalives(t *testing.T) {
	t.Parallel()
	const options = "?keepalives_idle=31&keepalives_interval=7&keepalives_count=4&tcp_user_timeout=9000"
	session(t, connect(t, postgrestest.URL(t)+options, "a"), func(conn *pgx.Conn) error {
		socket, err := conn.PgConn().Conn().(*net.TCPConn).SyscallConn()
		must(t, err)
		return socket.Control(func(fd uintptr) {
			for option, want := range map[int]int{
				unix.TCP_KEEPIDLE: 31, unix.TCP_KEEPINTVL: 7, unix.TCP_KEEPCNT: 4, unix.TCP_USER_TIMEOUT: 9000,
			} {
				if got, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, option); got != want {
					t.Errorf("option %d is %d, %v; want %d", option, got, err, want)
				}
			}
		})
	})
}
