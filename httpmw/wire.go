package httpmw

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// unwatched is how long an attempt may use a wire before anything watches it. Most
// are over by then, and need neither a context nor a timer.
const unwatched = 10 * time.Millisecond

// A wire is a TCP connection to the leader that one attempt at a time drives from
// its own goroutine.
type wire struct {
	conn  *net.TCPConn
	raw   syscall.RawConn
	in    *bufio.Reader
	limit io.LimitedReader // under in
	head  []byte           // room for a request's
	out   []byte           // what the next Read sends first

	step     func(uintptr) bool // sendThenReceive, allocated once
	into     []byte
	received int

	pool      *pool
	age       int // of the pool, when the wire was dialled
	address   string
	idleSince time.Time
	deadline  time.Time

	user    *attempt
	unwatch func() bool // nil until the user's context can close the wire
}

func (w *wire) lendTo(a *attempt) {
	w.user, w.unwatch = a, nil
	if w.deadline.Sub(w.idleSince) < unwatched/2 {
		w.deadline = time.Now().Add(unwatched)
		_ = w.conn.SetDeadline(w.deadline) // if that fails, so does the first write
	}
}

// release ends the loan.
func (w *wire) release(reusable bool) {
	if w.unwatch != nil && !w.unwatch() || !reusable || w.in.Buffered() > 0 {
		w.close()
		return
	}
	w.user, w.out = nil, nil
	w.pool.put(w)
}

func (w *wire) close() { _ = w.conn.Close() } // nothing is left to send

// slow reports whether err only says that the user is taking long, and from then on
// has it watched.
func (w *wire) slow(err error) bool {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	w.unwatch = context.AfterFunc(w.user.watch(), w.close)
	return w.conn.SetDeadline(time.Time{}) == nil
}

// Read sends out first. A read straight after that would find nothing, and waste a
// system call, so while the deadline bounds the wait it is put off until there is a reply.
func (w *wire) Read(p []byte) (int, error) {
	if len(w.out) > 0 && w.unwatch == nil {
		w.into, w.received = p, 0
		if _ = w.raw.Read(w.step); w.received > 0 {
			return w.received, nil
		}
	}
	w.flush()
	n, err := w.conn.Read(p)
	if w.slow(err) {
		return w.conn.Read(p)
	}
	return n, err
}

// flush leaves errors for the next read, since a leader may answer and close without
// reading on.
func (w *wire) flush() {
	if len(w.out) > 0 {
		if n, err := w.conn.Write(w.out); w.slow(err) {
			_, _ = w.conn.Write(w.out[n:])
		}
		w.out = nil
	}
}

// A wireBody ends the loan at its end, or when it is closed before that.
type wireBody struct {
	io.Reader
	wire     *wire // nil once released
	reusable bool
}

func (b *wireBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err == io.EOF {
		b.release(b.reusable)
	}
	return n, err
}

func (b *wireBody) Close() error {
	b.release(false)
	return nil
}

func (b *wireBody) release(reusable bool) {
	if b.wire != nil {
		b.wire.release(reusable)
		b.wire = nil
	}
}
