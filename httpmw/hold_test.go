package httpmw_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// A pipeListener accepts connections in memory, which can wait on fake time.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error {
	close(l)
	return nil
}

func (pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

func (l pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	l <- far
	return near, nil
}

// On real time, a busy machine can use up the tenth that is left for the reply.
func TestHoldEndsBeforeWriteTimeout(t *testing.T) {
	for _, f := range frameworks {
		for _, p := range []protocol{http1, http2OwnTransport} {
			t.Run(fmt.Sprint(f.name, "/", p), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c, l := newCluster(t, f, p), make(pipeListener)
					c.client.Transport.(*http.Transport).DialContext = l.dial
					c.server = func(s *http.Server) { s.WriteTimeout = 3 * time.Second }
					c.serve(l, f.build(elect(t, c.store, "b", leader.WithObserveOnly()), proxy, echo, nil))
					began := time.Now()
					c.want(c.get("http://b.test"), 503, "no_leader")
					equal(c, "held for", time.Since(began), 2700*time.Millisecond)
				})
			})
		}
	}
}

func TestDefaultHoldCoversTheDrainTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := elect(t, memstore.New(), "a", leader.WithTTL(time.Second), leader.WithDrainTimeout(30*time.Second))
		testenv.Leads(t, e)
		go func() {
			_ = e.Do(t.Context(), func(ctx context.Context) error {
				testenv.Must(t, e.Resign(ctx))
				<-ctx.Done()
				return nil
			})
		}()
		synctest.Wait()
		w, began := httptest.NewRecorder(), time.Now()
		httpmw.New(e).Proxy(http.HandlerFunc(echo)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		equal(t, "status", w.Code, http.StatusOK)
		equal(t, "held through the drain", time.Since(began) >= 30*time.Second, true)
	})
}
