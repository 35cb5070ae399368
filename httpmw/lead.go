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
	"time"

	"github.com/tenure/tenure/leader"
)

// streamGrace is how long a stream has for its goodbye before its connection is cut.
const streamGrace = 500 * time.Millisecond

var errSteppingDown = fmt.Errorf("%w: stepping down", leader.ErrLeadershipLost)

// lead runs next as a unit of work, and reports whether this node admitted it.
func (g *Guard) lead(ctx context.Context, w http.ResponseWriter, r *http.Request, next http.Handler) bool {
	lost := false
	err := g.elector.Do(ctx, func(work context.Context) error {
		out := &response{ResponseWriter: w, ctx: requestContext{Context: work}}
		defer out.finish()
		if wantsEvents(r) {
			out.stream() // its handler may wait for an event before it writes anything
		}
		out.serve(next, r)
		lost = !out.wrote && out.ctx.Err() != nil && errors.Is(context.Cause(&out.ctx), leader.ErrLeadershipLost)
		return nil
	})
	if lost {
		for _, name := range []string{"Content-Length", "Content-Disposition", "Etag", "Last-Modified"} {
			w.Header().Del(name) // it describes a body that never came
		}
		g.unavailable(w, r, leadershipLost)
	}
	return err == nil
}

// serve runs next on a copy of r. The server removes the temporary files of
// an upload only for the request that it made itself.
func (w *response) serve(next http.Handler, r *http.Request) {
	w.request = *r.WithContext(&w.ctx)
	defer func() {
		if form := w.request.MultipartForm; form != nil && form != r.MultipartForm {
			_ = form.RemoveAll() // as the server does: nobody is left to tell
		}
	}()
	next.ServeHTTP(w, &w.request)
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

// A response notes whether a handler has written, and whether it streams.
type response struct {
	http.ResponseWriter
	ctx      requestContext
	request  http.Request
	wrote    bool
	hijacked chan net.Conn // nil unless it streams
	watched  chan struct{} // tells watch that the handler has returned
}

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *response) WriteHeader(code int) {
	if code >= http.StatusOK || code == http.StatusSwitchingProtocols {
		w.begin()
	}
	w.ResponseWriter.WriteHeader(code)
}

func (w *response) Write(p []byte) (int, error) {
	w.begin()
	return w.ResponseWriter.Write(p)
}

func (w *response) WriteString(s string) (int, error) {
	w.begin()
	return io.WriteString(w.ResponseWriter, s)
}

// ReadFrom keeps sendfile within reach.
func (w *response) ReadFrom(r io.Reader) (int64, error) {
	if isEventStream(w.Header()["Content-Type"]) {
		w.begin()
	}
	n, err := io.Copy(w.ResponseWriter, r)
	w.wrote = w.wrote || n > 0
	return n, err
}

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) FlushError() error {
	w.begin()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.wrote = true
		w.stream()
		w.hijacked <- conn
	}
	return conn, rw, err
}

// CloseNotify is all that Gin's Context.Stream watches, so it follows the context.
func (w *response) CloseNotify() <-chan bool {
	gone := make(chan bool, 1)
	context.AfterFunc(&w.ctx, func() { gone <- true })
	return gone
}

// begin looks at each write, since Gin sets the status before the type.
func (w *response) begin() {
	w.wrote = true
	if isEventStream(w.Header()["Content-Type"]) {
		w.stream()
	}
}

// stream makes the request end when stepping down begins, as it would not finish
// by itself.
func (w *response) stream() {
	if w.watched == nil {
		w.hijacked, w.watched = make(chan net.Conn, 1), make(chan struct{})
		go w.watch()
	}
}

func (w *response) watch() {
	select {
	case <-w.watched:
		return
	case <-leader.Draining(&w.ctx):
		w.ctx.cancel(errSteppingDown)
	}
	select {
	case <-w.watched:
		return
	case <-time.After(streamGrace):
	}
	// The handler may be stuck on a silent client, where no context reaches it.
	select {
	case conn := <-w.hijacked:
		_ = conn.Close()
	default:
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(longAgo)
	}
	<-w.watched
}

// finish waits until watch has let go of the writer.
func (w *response) finish() {
	if w.watched != nil {
		w.watched <- struct{}{}
	}
}

var longAgo = time.Unix(1, 0)
