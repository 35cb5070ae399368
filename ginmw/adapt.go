package ginmw

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/tenure/tenure/internal/workkey"
)

// ginContextKey leads from a request to Gin's context, which a key function needs.
type ginContextKey struct{}

func (g *Guard) adapt(middleware func(http.Handler) http.Handler) gin.HandlerFunc {
	handler := middleware(http.HandlerFunc(resume))
	return func(c *gin.Context) {
		x, r := &exchange{ResponseWriter: c.Writer, c: c}, c.Request
		defer func() {
			// Earlier middleware goes on with c, and must not find a finished context in it.
			c.Writer, c.Request = x.ResponseWriter, r
			if x.overruled {
				c.Writer = closedWriter{c.Writer}
			}
			if !x.resumed {
				c.Abort()
			}
		}()
		if g.byKey {
			keyed := r.WithContext(context.WithValue(r.Context(), ginContextKey{}, c))
			// If the key function parses an upload, the server must find its files to remove them.
			defer func() { r.MultipartForm = keyed.MultipartForm }()
			c.Request = keyed
		}
		handler.ServeHTTP(x, c.Request)
	}
}

// resume runs the rest of Gin's chain.
func resume(w http.ResponseWriter, r *http.Request) {
	x := exchangeOf(w)
	x.resumed, x.c.Request = true, r
	if w != http.ResponseWriter(x) {
		x.inner = writer{ResponseWriter: x.ResponseWriter, guarded: w}
		x.c.Writer = &x.inner
	}
	// Handlers pass c itself as a context, and it does not look into its request's.
	if work := r.Context().Value(workkey.Key); work != nil {
		if outer, nested := x.c.Get(workkey.Key); nested {
			defer x.c.Set(workkey.Key, outer)
		} else {
			defer x.c.Delete(workkey.Key)
		}
		x.c.Set(workkey.Key, work)
	}
	x.c.Next()
	_, x.overruled = x.c.Writer.(closedWriter) // A guard further in has answered.
	x.returned, x.c.Writer = true, x.ResponseWriter
}

// An exchange carries Gin's context through httpmw, as its writer.
type exchange struct {
	gin.ResponseWriter
	c     *gin.Context
	inner writer

	resumed, returned bool // the rest of the chain has begun, and has ended
	overruled         bool // the guard answered after that
}

type unwrapper interface{ Unwrap() http.ResponseWriter }

func exchangeOf(w http.ResponseWriter) *exchange {
	for {
		if x, ok := w.(*exchange); ok {
			return x
		}
		w = w.(unwrapper).Unwrap()
	}
}

func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

// WriteHeader notices when the guard answers for a handler that the term's end has cancelled.
func (x *exchange) WriteHeader(code int) {
	x.overruled = x.returned
	x.ResponseWriter.WriteHeader(code)
}

// A closedWriter drops what error middleware would add to the guard's reply.
type closedWriter struct{ gin.ResponseWriter }

func (closedWriter) WriteHeader(int)                   {}
func (closedWriter) Write(p []byte) (int, error)       { return len(p), nil }
func (closedWriter) WriteString(s string) (int, error) { return len(s), nil }

// A writer sends a handler's output through the guard, which needs to see it.
type writer struct {
	gin.ResponseWriter
	guarded http.ResponseWriter
}

func (w *writer) Unwrap() http.ResponseWriter       { return w.guarded }
func (w *writer) Write(p []byte) (int, error)       { return w.guarded.Write(p) }
func (w *writer) WriteString(s string) (int, error) { return io.WriteString(w.guarded, s) }
func (w *writer) Flush()                            { w.guarded.(http.Flusher).Flush() }

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return w.guarded.(http.Hijacker).Hijack()
}

func (w *writer) CloseNotify() <-chan bool {
	return w.guarded.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}

// WriteHeader only notes the status in Gin, and 200 alone is not yet an answer.
func (w *writer) WriteHeader(code int) {
	if code == http.StatusOK {
		w.ResponseWriter.WriteHeader(code)
	} else {
		w.guarded.WriteHeader(code)
	}
}

func (w *writer) WriteHeaderNow() {
	w.guarded.WriteHeader(w.Status())
	w.ResponseWriter.WriteHeaderNow()
}
