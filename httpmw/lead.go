package httpmw

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
)

// A cancelled handler has this long to finish a response before its writes fail.
const (
	replyGrace  = 100 * time.Millisecond
	streamGrace = 500 * time.Millisecond
)

var errSteppingDown = fmt.Errorf("%w: stepping down", leader.ErrLeadershipLost)

// lead runs next as a unit of work, and reports whether this node admitted it.
func lead(e *leader.Elector, w http.ResponseWriter, r *http.Request, next http.Handler) bool {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	var out *response
	err := e.Do(ctx, func(work context.Context) error {
		out = &response{ResponseWriter: w, ctx: work, cancel: cancel, begun: make(chan struct{})}
		out.serve(next, r)
		out.lost = !out.wrote && work.Err() != nil && errors.Is(context.Cause(work), leader.ErrLeadershipLost)
		return nil
	})
	if err == nil && out.lost {
		for _, name := range []string{"Content-Length", "Content-Disposition", "Etag", "Last-Modified"} {
			w.Header().Del(name) // It describes a body that never came.
		}
		leadershipLost.write(w)
	}
	return err == nil
}

// A response notes whether a handler has written, and whether it streams.
type response struct {
	http.ResponseWriter
	ctx    context.Context
	cancel context.CancelCauseFunc
	wrote  bool
	// If the term ended before the handler wrote, the guard replies. Echo's error
	// handler writes here after that, and what it writes is dropped.
	lost bool

	beginOnce sync.Once
	begun     chan struct{} // closed before the first write
	streams   atomic.Bool
	hijacked  atomic.Pointer[net.Conn]
}

func (w *response) serve(next http.Handler, original *http.Request) {
	r, hasBody := original.WithContext(w.ctx), original.ContentLength != 0
	if wantsEvents(r) {
		w.stream() // Its handler may wait for an event before it writes anything.
	}
	running, returned := context.WithCancel(context.Background())
	interrupted := make(chan bool)
	stop := context.AfterFunc(w.ctx, func() { interrupted <- w.interrupt(running, hasBody) })
	defer func() {
		returned()
		if !stop() && <-interrupted && hasBody {
			closeAfterReply(w) // A failed read has cancelled the context of the whole connection.
		}
		// The server removes an upload's temporary files only for its own copy of the request.
		if form := r.MultipartForm; form != nil && form != original.MultipartForm {
			_ = form.RemoveAll()
		}
	}()
	next.ServeHTTP(w, r)
}

// interrupt frees a cancelled handler that waits for a silent client, where no
// context reaches it and it would keep the next term from beginning. It reports
// whether the term ended while the handler was running.
func (w *response) interrupt(running context.Context, hasBody bool) bool {
	select {
	case <-leader.Draining(w.ctx):
	case <-running.Done():
		return false
	}
	if hasBody {
		setReadDeadline(w, longAgo)
	}
	select {
	case <-w.begun:
	case <-running.Done():
		return true
	}
	grace := replyGrace
	if w.streams.Load() {
		grace = streamGrace
	}
	if !basics.Sleep(running, grace) {
		return true
	}
	if conn := w.hijacked.Load(); conn != nil {
		_ = (*conn).Close()
	} else {
		setWriteDeadline(w, longAgo)
	}
	return true
}

// stream makes the request end when stepping down begins, as it would not finish
// by itself.
func (w *response) stream() {
	if w.streams.Swap(true) {
		return
	}
	go func() {
		select {
		case <-leader.Draining(w.ctx):
			w.cancel(errSteppingDown)
		case <-w.ctx.Done():
		}
	}()
}

// begin comes before each write, since Gin sets the status before the type. It
// returns the writer to use.
func (w *response) begin() io.Writer {
	if w.lost {
		return io.Discard
	}
	if isEventStream(w.Header()["Content-Type"]) {
		w.stream()
	}
	w.wrote = true
	w.beginOnce.Do(func() { close(w.begun) })
	return w.ResponseWriter
}

func (w *response) Unwrap() http.ResponseWriter       { return w.ResponseWriter }
func (w *response) Write(p []byte) (int, error)       { return w.begin().Write(p) }
func (w *response) WriteString(s string) (int, error) { return io.WriteString(w.begin(), s) }
func (w *response) Flush()                            { _ = w.FlushError() }

func (w *response) WriteHeader(code int) {
	if code >= http.StatusOK || code == http.StatusSwitchingProtocols {
		w.begin()
	}
	if !w.lost {
		w.ResponseWriter.WriteHeader(code)
	}
}

// ReadFrom keeps sendfile within reach.
func (w *response) ReadFrom(r io.Reader) (int64, error) {
	wroteBefore := w.wrote
	n, err := io.Copy(w.begin(), r)
	w.wrote = wroteBefore || n > 0
	return n, err
}

func (w *response) FlushError() error {
	w.begin()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.hijacked.Store(&conn)
		w.stream()
		w.begin()
	}
	return conn, rw, err
}

// CloseNotify is all that Gin's Context.Stream watches, so it follows the context.
func (w *response) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() { gone <- true })
	return gone
}

func wantsEvents(r *http.Request) bool {
	return r.Method == http.MethodGet && isEventStream(r.Header["Accept"])
}

func isEventStream(values []string) bool {
	if len(values) == 0 {
		return false
	}
	mediaType, _, _ := strings.Cut(values[0], ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), "text/event-stream")
}
