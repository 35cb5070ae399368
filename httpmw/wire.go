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
	conn    *net.TCPConn
	raw     syscall.RawConn
	in      *bufio.Reader
	limit   io.LimitedReader // under in
	out     *bufio.Writer
	flusher func(uintptr) bool // flushThenWait, allocated once

	pool      *pool
	age       int // of the pool, when the wire was dialled
	address   string
	idleSince time.Time

	user    *attempt
	unwatch func() bool // nil until the user's context can close the wire
}

func (w *wire) lendTo(a *attempt) {
	w.user, w.unwatch = a, nil
	_ = w.conn.SetDeadline(time.Now().Add(unwatched)) // if that fails, so does the first write
}

// release ends the loan.
func (w *wire) release(reusable bool) {
	if w.unwatch != nil && !w.unwatch() || !reusable || w.in.Buffered() > 0 {
		w.close()
		return
	}
	w.user = nil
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

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.conn.Read(p)
	if w.slow(err) {
		return w.conn.Read(p)
	}
	return n, err
}

func (w *wire) Write(p []byte) (int, error) {
	n, err := w.conn.Write(p)
	if w.slow(err) {
		var more int
		more, err = w.conn.Write(p[n:])
		n += more
	}
	return n, err
}

// send flushes out, with p at its end. It leaves errors for the next read, since a
// leader may answer and close without reading on.
//
// A read straight after the write would find nothing, and waste a system call. So
// while the deadline bounds the wait, send returns only when there is a reply.
func (w *wire) send(p []byte) {
	_, _ = w.out.Write(p)
	if w.unwatch == nil && w.out.Buffered() > 0 {
		_ = w.raw.Read(w.flusher)
	}
	_ = w.out.Flush()
}

// flushThenWait is called until it returns true, each further time for a readable
// connection. Flushing from here ensures that the reply's arrival is not missed.
func (w *wire) flushThenWait(uintptr) bool {
	return w.out.Buffered() == 0 || w.out.Flush() != nil || w.unwatch != nil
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
