package kubestore

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

// retireTimeout bounds the request that retires a connection, which waits for no reply.
const retireTimeout = time.Second

// A sender is an HTTP client that leaves a connection which has gone silent. When a
// request over HTTP/2 times out, the transport by itself goes on using its connection,
// until TCP gives up on it many minutes later.
type sender struct {
	client http.Client
	open   context.Context // ends when the store is closed

	mu        sync.Mutex
	trustedAt time.Time     // of the last reply, or when the last connection was retired
	roundTrip time.Duration // of the last reply, halved for each timeout since
	inUse     context.Context
	abandon   context.CancelFunc
}

func newSender(open context.Context, client *http.Client) *sender {
	s := &sender{client: *client, open: open}
	s.client.Timeout = 0 // it would cut each watch short
	// A transport would add the token to the redirected request too.
	s.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	s.inUse, s.abandon = context.WithCancel(context.Background())
	return s
}

// connection returns a context that ends when the present connection has been retired.
func (s *sender) connection() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.inUse
}

func (s *sender) do(req *http.Request) (*http.Response, error) {
	var reused atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(c httptrace.GotConnInfo) { reused.Store(c.Reused) }}
	began := time.Now()
	resp, err := s.client.Do(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	took := time.Since(began)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		s.trustedAt = time.Now()
		if reused.Load() {
			s.roundTrip = took
		}
	case !errors.Is(req.Context().Err(), context.DeadlineExceeded) || s.trustedAt.After(began):
	case reused.Load() && took > 2*s.roundTrip:
		s.trustedAt = time.Now()
		go s.retire(req.URL.String())
	default:
		// On a slow link, a request that had to connect or began late runs out of time by
		// itself. That excuse wears off, or one slow reply would keep a dead connection in use.
		s.roundTrip /= 2
	}
	return resp, err
}

// retire sends a request that asks to be the last on its connection. Closing the
// connection would also cut the requests of others who share the client, and the
// server may only be slow.
func (s *sender) retire(url string) {
	ctx, cancel := context.WithTimeout(s.open, retireTimeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: cancel})
	if req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil); err == nil {
		req.Close = true
		if resp, err := s.client.Do(req); err == nil {
			_ = resp.Body.Close()
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandon()
	s.inUse, s.abandon = context.WithCancel(context.Background())
}
