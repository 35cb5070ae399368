package kubestore

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"testing"
	"testing/synctest"
	"time"
)

// A wire is one HTTP/2 connection, whose replies all take the same time.
type wire struct{ roundTrip time.Duration }

func (w *wire) RoundTrip(r *http.Request) (*http.Response, error) {
	trace := httptrace.ContextClientTrace(r.Context())
	if r.Close {
		trace.WroteHeaders()
		return nil, r.Context().Err()
	}
	trace.GotConn(httptrace.GotConnInfo{Reused: true})
	select {
	case <-time.After(w.roundTrip):
		return &http.Response{Body: http.NoBody}, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

func TestOnlyASilentConnectionIsRetired(t *testing.T) {
	type call struct{ roundTrip, timeout time.Duration }
	const ms = time.Millisecond
	fast, slow, late, silent := call{ms, time.Second}, call{900 * ms, time.Second}, call{900 * ms, 800 * ms}, call{time.Hour, time.Second}
	for name, c := range map[string]struct {
		calls   []call
		retired bool
	}{
		"a fast one goes silent":            {[]call{fast, silent}, true},
		"a slow one goes silent":            {[]call{slow, silent, silent}, true},
		"requests begin late on a slow one": {[]call{slow, late, slow, late, slow, late}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &wire{}
				s := newSender(t.Context(), &http.Client{Transport: w})
				connection := s.connection()
				for _, call := range c.calls {
					w.roundTrip = call.roundTrip
					ctx, cancel := context.WithTimeout(t.Context(), call.timeout)
					req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://127.0.0.1", nil)
					if resp, err := s.do(req); err == nil {
						_ = resp.Body.Close()
					}
					cancel()
					synctest.Wait()
				}
				if retired := connection.Err() != nil; retired != c.retired {
					t.Errorf("retired: %v, want %v", retired, c.retired)
				}
			})
		})
	}
}
