package httpmw_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

type discard struct{ header http.Header }

func (d discard) Header() http.Header       { return d.header }
func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }

// BenchmarkOnLeader compares each framework with and without the guard.
func BenchmarkOnLeader(b *testing.B) {
	e := elect(b, memstore.New(), "a")
	testenv.Eventually(b, "a leader", e.IsLeader)
	ok := []byte("ok")
	for _, f := range frameworks {
		for _, mode := range []mode{unguarded, only, proxy} {
			b.Run(f.name+"/"+string(mode), func(b *testing.B) {
				h := f.build(e, mode, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(ok) }, nil)
				w, r := discard{http.Header{}}, httptest.NewRequestWithContext(b.Context(), http.MethodGet, "/", nil)
				b.ReportAllocs()
				for b.Loop() {
					h.ServeHTTP(w, r)
				}
			})
		}
	}
}

type bufferPool struct{ sync.Pool }

func (p *bufferPool) Get() []byte  { return p.Pool.Get().(*[32 << 10]byte)[:] }
func (p *bufferPool) Put(b []byte) { p.Pool.Put((*[32 << 10]byte)(b)) }

func tuned() *http.Transport {
	return &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true, ExpectContinueTimeout: time.Minute}
}

// BenchmarkProxy sends the same load through Proxy and through a bare, tuned
// ReverseProxy, in turns, so that a noisy machine slows both alike.
func BenchmarkProxy(b *testing.B) {
	for _, f := range frameworks {
		b.Run(f.name, func(b *testing.B) { benchmarkProxy(b, f, nil) })
	}
	b.Run("WithTLS", func(b *testing.B) {
		config := mutualTLS(b)
		config.NextProtos = nil
		benchmarkProxy(b, frameworks[0], config, httpmw.WithTLS(config))
	})
	b.Run("WithTransport", func(b *testing.B) { benchmarkProxy(b, frameworks[0], nil, httpmw.WithTransport(tuned())) })
}

// With a config, both proxies use TLS towards the application.
func benchmarkProxy(b *testing.B, f framework, config *tls.Config, opts ...httpmw.Option) {
	const clients, turn = 32, 640
	payload := make([]byte, 4<<20)
	app := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		n, _ := strconv.Atoi(r.URL.RawQuery)
		w.Header().Set("Content-Length", r.URL.RawQuery)
		_, _ = w.Write(payload[:n])
	})
	serve := func(h http.Handler) string {
		s := httptest.NewServer(h)
		b.Cleanup(s.Close)
		return s.URL
	}

	listen := func() (*httptest.Server, *url.URL) {
		s := httptest.NewUnstartedServer(nil)
		b.Cleanup(s.Close)
		address := &url.URL{Scheme: "http", Host: s.Listener.Addr().String()}
		if config != nil {
			s.Listener, address.Scheme = tls.NewListener(s.Listener, config), "https"
		}
		return s, address
	}

	store := memstore.New()
	back, address := listen()
	first := elect(b, store, "a", leader.WithAddress(address.String()))
	back.Config.Handler = f.build(first, proxy, app, nil)
	back.Start()
	testenv.Eventually(b, "a leader", first.IsLeader)
	guarded := serve(f.build(elect(b, store, "b"), proxy, app, nil, opts...))

	behind, plain := listen()
	behind.Config.Handler = f.build(first, unguarded, app, nil)
	behind.Start()
	transport := tuned()
	transport.TLSClientConfig = config
	reverse := &httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.SetURL(plain); r.SetXForwarded() },
		Transport:  transport,
		BufferPool: &bufferPool{sync.Pool{New: func() any { return new([32 << 10]byte) }}},
	}
	bare := serve(f.build(first, unguarded, reverse.ServeHTTP, nil))

	client := &http.Client{Transport: tuned()}
	for _, c := range []struct {
		method   string
		up, down int
	}{
		{"GET", 0, 100}, {"GET", 0, 20_000}, {"GET", 0, 1 << 20},
		{"POST", 100, 100}, {"POST", 3000, 3000}, {"POST", 50_000, 100}, {"POST", 70_000, 100}, {"POST", 4 << 20, 100},
	} {
		load := func(base string, requests int) time.Duration {
			var left atomic.Int64
			var wg sync.WaitGroup
			left.Store(int64(requests))
			began := time.Now()
			for range clients {
				wg.Go(func() {
					for left.Add(-1) >= 0 {
						r, _ := http.NewRequest(c.method, base+"/?"+strconv.Itoa(c.down), bytes.NewReader(payload[:c.up]))
						res, err := client.Do(r)
						if err != nil {
							b.Error(err)
							return
						}
						if n, _ := io.Copy(io.Discard, res.Body); res.Body.Close() != nil || int(n) != c.down {
							b.Errorf("got %s with %d bytes", res.Status, n)
						}
					}
				})
			}
			wg.Wait()
			return time.Since(began)
		}
		b.Run(fmt.Sprintf("%s/up=%d/down=%d", c.method, c.up, c.down), func(b *testing.B) {
			requests := max(2*clients, turn/(1+(c.up+c.down)>>16))
			load(bare, requests)
			load(guarded, requests)
			var theirs, ours time.Duration
			for b.Loop() {
				theirs += load(bare, requests)
				ours += load(guarded, requests)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*requests)/ours.Seconds(), "req/s")
			b.ReportMetric(100*theirs.Seconds()/ours.Seconds(), "%-of-bare")
		})
	}
}
