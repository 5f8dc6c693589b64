package terminaltest

import (
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"crewmemory.dev/warm-operator/test/enginetest"
)

// Open returns a terminal, and a function that closes it and returns what was written to it.
func Open(t *testing.T, columns uint16) (*os.File, func() string) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	enginetest.Must(t, err)
	fd := int(screen.Fd())
	enginetest.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	enginetest.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: columns}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	enginetest.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	enginetest.Must(t, err)
	return terminal, func() string {
		defer screen.Close()
		enginetest.Must(t, terminal.Close())
		written, _ := io.ReadAll(screen) // it ends with EIO
		return string(written)
	}
}
