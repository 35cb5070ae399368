package httpmw

import (
	"bufio"
	"context"
	"crypto/tls"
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

// A wire is a connection to the leader that one attempt at a time drives from its
// own goroutine.
type wire struct {
	net.Conn
	raw   syscall.RawConn
	tls   *tls.Conn        // over the wire; nil for an http address
	limit io.LimitedReader // over either
	in    *bufio.Reader    // over limit

	out    []byte // what the next Read sends first
	head   []byte // room for a request's
	record []byte // room for one of TLS

	step     func(uintptr) bool // sendThenReceive, allocated once
	into     []byte
	received int

	pool      *pool
	age       int // of the pool, when the wire was dialled
	address   string
	idleSince time.Time

	user     *attempt
	unlent   func([]byte) (int, error) // stands in for Read while there is no user
	deadline time.Time
	unwatch  func() bool // nil until the user's context can close the wire
}

func newWire(conn *net.TCPConn) *wire {
	w := &wire{Conn: conn, head: make([]byte, 0, chunk)}
	w.raw, _ = conn.SyscallConn() // it fails only for a nil connection
	w.limit = io.LimitedReader{R: w, N: maxResponseHead}
	w.step, w.in = w.sendThenReceive, bufio.NewReader(&w.limit)
	return w
}

// secure puts TLS over a new wire.
func (w *wire) secure(config *tls.Config) error {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	w.tls, w.unlent = tls.Client(w, config), w.Conn.Read
	w.limit.R = w.tls
	return w.tls.HandshakeContext(ctx)
}

func (w *wire) lendTo(a *attempt) {
	if w.user, w.unwatch = a, nil; time.Until(w.deadline) < unwatched/2 {
		w.deadline = time.Now().Add(unwatched)
		_ = w.SetDeadline(w.deadline) // if that fails, so does the first write
	}
}

// release ends the loan.
func (w *wire) release(reusable bool) {
	w.user = nil
	if (w.unwatch == nil || w.unwatch()) && reusable && len(w.out) == 0 && w.isSilent(readNothing) {
		w.pool.put(w)
	} else {
		w.close()
	}
}

// isSilent reports whether the wire is open, with nothing for a user in its buffers,
// in those of TLS, or in what read gives. Read has no more when it says that its
// deadline has passed, the one error from which TLS recovers.
func (w *wire) isSilent(read func([]byte) (int, error)) bool {
	w.unlent = read
	_, err := w.in.Peek(1)
	return err == os.ErrDeadlineExceeded //nolint:errorlint // it comes bare
}

func readNothing([]byte) (int, error) { return 0, os.ErrDeadlineExceeded }

func (w *wire) close() { _ = w.Close() } // whatever is unsent is of no more use

// slow reports whether err only says that the user is taking long, and from then on
// has it watched.
func (w *wire) slow(err error) bool {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	w.unwatch = context.AfterFunc(w.user.watch(), w.close)
	return w.SetDeadline(time.Time{}) == nil
}

// send has p sent by the next Read or flush.
func (w *wire) send(p []byte) {
	if w.tls == nil {
		w.out = p
	} else if _, err := w.tls.Write(p); err != nil {
		w.close() // so that the next read fails too
	}
}

// Write is send for a record of TLS.
func (w *wire) Write(p []byte) (int, error) {
	if w.user == nil {
		return w.Conn.Write(p)
	}
	w.flush()
	w.record = append(w.record[:0], p...)
	w.out = w.record
	return len(p), nil
}

// Read sends out first. A read straight after that would find nothing, and waste a
// system call, so while the deadline bounds the wait it is put off until there is a reply.
func (w *wire) Read(p []byte) (int, error) {
	if w.user == nil {
		return w.unlent(p)
	}
	if len(w.out) > 0 && w.unwatch == nil {
		w.into, w.received = p, 0
		if _ = w.raw.Read(w.step); w.received > 0 {
			return w.received, nil
		}
	}
	w.flush()
	n, err := w.Conn.Read(p)
	if w.slow(err) {
		return w.Conn.Read(p)
	}
	return n, err
}

// flush leaves errors for the next read, since a leader may answer and close without
// reading on.
func (w *wire) flush() {
	if len(w.out) > 0 {
		if n, err := w.Conn.Write(w.out); w.slow(err) {
			_, _ = w.Conn.Write(w.out[n:])
		}
	}
	w.out = nil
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
