//go:build unix

package httpmw

import (
	"errors"
	"syscall"
)

const canPeek = true

// isSilent reports whether a connection is open, with nothing to read.
func isSilent(conn syscall.RawConn) (silent bool) {
	_ = conn.Control(func(fd uintptr) { // it is not called on a closed connection
		_, err := syscall.Read(int(fd), make([]byte, 1))
		silent = errors.Is(err, syscall.EAGAIN)
	})
	return silent
}
