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
	"slices"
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

func bareProxy(to *url.URL, transport *http.Transport) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(to)
			r.SetXForwarded()
		},
		Transport:  transport,
		BufferPool: &bufferPool{sync.Pool{New: func() any { return new([32 << 10]byte) }}},
	}
}

// BenchmarkProxyLatency sends one request at a time, with a link of 1 ms each way
// between the follower and the leader. A bare ReverseProxy takes one round trip.
func BenchmarkProxyLatency(b *testing.B) {
	back, store := httptest.NewUnstartedServer(nil), memstore.New()
	b.Cleanup(back.Close)
	link := testenv.NewLink(b, back.Listener.Addr().String())
	link.SetDelay(time.Millisecond)
	first := elect(b, store, "a", leader.WithAddress(link.Addr))
	back.Config.Handler = httpmw.New(first).Proxy(http.HandlerFunc(echo))
	back.Start()
	testenv.Leads(b, first)
	guarded := serve(b, httpmw.New(elect(b, store, "b")).Proxy(http.HandlerFunc(echo)))
	bare := serve(b, bareProxy(&url.URL{Scheme: "http", Host: link.Addr}, tuned()))
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return times[len(times)/2].Seconds() * 1000
	}
	for _, size := range []int{0, 100, 50_000} {
		b.Run(fmt.Sprint("POST/up=", size), func(b *testing.B) {
			body := make([]byte, size)
			var ours, theirs []time.Duration
			for b.Loop() {
				theirs = append(theirs, load(b, 1, 1, http.MethodPost, func() string { return bare }, body, size))
				ours = append(ours, load(b, 1, 1, http.MethodPost, func() string { return guarded }, body, size))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ours), "ms")
			b.ReportMetric(median(theirs), "bare-ms")
		})
	}
}

// BenchmarkByKey sends requests for many keys to a node that owns none of them, so
// that each is forwarded to one of two owners. It compares that with one election.
func BenchmarkByKey(b *testing.B) {
	for _, shards := range []int{16, 256} {
		b.Run(fmt.Sprint("shards=", shards), func(b *testing.B) {
			s := newShardedService(b, "httpmw", shards, echo)
			s.add("a")
			s.add("b")
			s.settle(2)
			front := s.add("front", leader.WithObserveOnly())
			testenv.Eventually(b, "the front to know every owner", func() bool { return front.Status().Unowned == 0 })

			back, store := httptest.NewUnstartedServer(nil), memstore.New()
			b.Cleanup(back.Close)
			first := elect(b, store, "a", leader.WithAddress(back.Listener.Addr().String()))
			back.Config.Handler = httpmw.New(first).Proxy(http.HandlerFunc(echo))
			back.Start()
			testenv.Leads(b, first)
			single := serve(b, httpmw.New(elect(b, store, "b")).Proxy(http.HandlerFunc(echo)))

			var key atomic.Int64
			turn := func(base string) time.Duration {
				url := func() string { return base + "/t/" + strconv.FormatInt(key.Add(1), 10) }
				return load(b, 32, 640, http.MethodPost, url, make([]byte, 100), 100)
			}
			var ours, theirs time.Duration
			for b.Loop() {
				theirs += turn(single)
				ours += turn(front.url)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*640)/ours.Seconds(), "req/s")
			b.ReportMetric(100*theirs.Seconds()/ours.Seconds(), "%-of-one-election")
		})
	}
}

func serve(b *testing.B, h http.Handler) string {
	s := httptest.NewServer(h)
	b.Cleanup(s.Close)
	return s.URL
}

var loadClient = &http.Client{Transport: tuned()}

// load returns how long the clients take to send so many requests in all.
func load(b *testing.B, clients, requests int, method string, url func() string, body []byte, wantBytes int) time.Duration {
	var left atomic.Int64
	var wg sync.WaitGroup
	left.Store(int64(requests))
	began := time.Now()
	for range clients {
		wg.Go(func() {
			for left.Add(-1) >= 0 {
				r, _ := http.NewRequest(method, url(), bytes.NewReader(body))
				res, err := loadClient.Do(r)
				if err != nil {
					b.Error(err)
					return
				}
				if n, _ := io.Copy(io.Discard, res.Body); res.Body.Close() != nil || int(n) != wantBytes {
					b.Errorf("got %s with %d bytes", res.Status, n)
				}
			}
		})
	}
	wg.Wait()
	return time.Since(began)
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
	guarded := serve(b, f.build(elect(b, store, "b"), proxy, app, nil, opts...))

	behind, plain := listen()
	behind.Config.Handler = f.build(first, unguarded, app, nil)
	behind.Start()
	transport := tuned()
	transport.TLSClientConfig = config
	bare := serve(b, f.build(first, unguarded, bareProxy(plain, transport).ServeHTTP, nil))

	for _, c := range []struct {
		method   string
		up, down int
	}{
		{"GET", 0, 100}, {"GET", 0, 1 << 20}, {"POST", 100, 100}, {"POST", 50_000, 100}, {"POST", 4 << 20, 100},
	} {
		send := func(base string, requests int) time.Duration {
			url := base + "/?" + strconv.Itoa(c.down)
			return load(b, clients, requests, c.method, func() string { return url }, payload[:c.up], c.down)
		}
		b.Run(fmt.Sprintf("%s/up=%d/down=%d", c.method, c.up, c.down), func(b *testing.B) {
			requests := max(2*clients, turn/(1+(c.up+c.down)>>16))
			send(bare, requests)
			send(guarded, requests)
			var theirs, ours time.Duration
			for b.Loop() {
				theirs += send(bare, requests)
				ours += send(guarded, requests)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*requests)/ours.Seconds(), "req/s")
			b.ReportMetric(100*theirs.Seconds()/ours.Seconds(), "%-of-bare")
		})
	}
}
