//go:build unix

package httpmw

import (
	"errors"
	"io"
	"os"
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

// readArrived is a Read that does not wait.
func (w *wire) readArrived(p []byte) (n int, err error) {
	_ = w.raw.Control(func(fd uintptr) { n, err = syscall.Read(int(fd), p) }) // not called once closed
	if errors.Is(err, syscall.EAGAIN) {
		return 0, os.ErrDeadlineExceeded
	} else if n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}
