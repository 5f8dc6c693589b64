package connection

import "golang.org/x/sys/unix"

const pollHangUp = unix.POLLHUP
