//go:build unix

package httpmw

import (
	"errors"
	"syscall"
)

const hasWires = true

// sendThenReceive is called until it returns true, each further time for a readable
// connection. Sending from here ensures that the reply's arrival is not missed. It
// leaves errors, and what it could not send, to the connection's own methods.
func (w *wire) sendThenReceive(fd uintptr) bool {
	if len(w.out) > 0 {
		n, _ := syscall.Write(int(fd), w.out)
		w.out = w.out[max(n, 0):]
		return len(w.out) > 0
	}
	var err error
	w.received, err = syscall.Read(int(fd), w.into)
	return !errors.Is(err, syscall.EAGAIN)
}

// isSilent reports whether a connection is open, with nothing to read.
func isSilent(conn syscall.RawConn) (silent bool) {
	_ = conn.Control(func(fd uintptr) { // it is not called on a closed connection
		_, err := syscall.Read(int(fd), make([]byte, 1))
		silent = errors.Is(err, syscall.EAGAIN)
	})
	return silent
}
