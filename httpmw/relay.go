package httpmw

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/tenure/tenure/internal/basics"
)

// flushDelay is how long a response of unknown length may stay unfinished before it is
// flushed. It does not say whether its handler flushed, and a flush makes middleware
// that buffers send 200 in the place of the real status. That must not happen to an
// error only because a node or the network is slow.
func flushDelay(status int) time.Duration {
	switch {
	case status == http.StatusOK:
		return 10 * time.Millisecond
	case status < http.StatusBadRequest:
		return 250 * time.Millisecond
	}
	return 5 * time.Second
}

var noLog = log.New(io.Discard, "", 0)

// proxy relays the leader's response, or writes nothing and returns an error.
func (a *attempt) proxy() (failure error) {
	p := &httputil.ReverseProxy{
		Rewrite: a.rewrite, Transport: &a.exchange, BufferPool: buffers, ErrorLog: noLog,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	p.ModifyResponse = func(res *http.Response) error {
		a.stopWatching()
		if err := a.screen(res); err != nil {
			a.cancel() // Otherwise closing an HTTP/2 response waits for the upload.
			return err
		}
		a.exchange.decide(released)
		a.stopWaiting()
		a.prepareRelay(p, res)
		return nil
	}
	defer func() {
		a.stopWatching()
		if cause := recover(); cause != nil {
			a.breakResponse(cause)
		}
	}()
	w, r := a.w, a.r.WithContext(a.exchange.ctx)
	r.Body, r.Trailer = nil, a.body.trailer // The exchange sends the body.
	if upgrades(r) {
		w = tunnelWriter{w}
	} else if r.Header["Upgrade"] != nil {
		r.Header = r.Header.Clone()
		r.Header.Del("Upgrade")
	}
	p.ServeHTTP(w, r)
	return failure
}

// rewrite addresses the request to the leader, and restores what ReverseProxy has dropped.
func (a *attempt) rewrite(p *httputil.ProxyRequest) {
	in, out := p.In, p.Out.Header
	p.Out.URL = leaderURL(a.to.Address, in.Host, target(in))
	for _, name := range []string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Forwarded-For"} {
		if values := in.Header[name]; values != nil && (name == "X-Forwarded-For" || !hasToken(in.Header["Connection"], name)) {
			out[name] = values
		}
	}
	if client, _, err := net.SplitHostPort(in.RemoteAddr); err == nil {
		if earlier := out["X-Forwarded-For"]; len(earlier) > 0 {
			client = strings.Join(earlier, ", ") + ", " + client
		}
		out.Set("X-Forwarded-For", client)
	}
	if in.TLS != nil && out["X-Forwarded-Proto"] == nil {
		out.Set("X-Forwarded-Proto", "https")
	}
	if a.exchange.payload.decoded {
		out.Del("Content-Encoding")
	}
	if a.compresses() {
		out.Set("Accept-Encoding", "identity")
	}
}

// prepareRelay makes p give the client the response as the leader's handler wrote it.
func (a *attempt) prepareRelay(p *httputil.ReverseProxy, res *http.Response) {
	header, tunnel := a.w.Header(), res.StatusCode == http.StatusSwitchingProtocols
	if a.compresses() {
		res.Header.Del("Content-Length")
		if !hasToken(res.Header["Vary"], "Accept-Encoding") {
			res.Header.Add("Vary", "Accept-Encoding")
		}
	}
	for name := range res.Header {
		delete(header, name) // The same middleware ran on both nodes.
	}
	header["Content-Type"] = nil // Otherwise the server guesses one.
	if tunnel || isEventStream(res.Header["Content-Type"]) || wantsEvents(a.r) {
		a.stopWatching = after(0, func(ctx context.Context) { a.cutAtStop(ctx, tunnel) })
	}
	if res.ContentLength < 0 {
		res.ContentLength, p.FlushInterval = 0, flushDelay(res.StatusCode) // ReverseProxy would flush at once.
	}
	if !tunnel && !a.body.ended.Load() {
		a.beforeReply()
		res.Body = cancellingBody{res.Body, a.cancel}
	}
}

// A cancellingBody ends the upload when it is closed. HTTP/2 would wait for it.
type cancellingBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b cancellingBody) Close() error {
	b.cancel()
	return b.ReadCloser.Close()
}

// breakResponse passes on a panic, which is how ReverseProxy reports a response that
// was cut short. Gin's Recovery swallows it, and would end the response cleanly.
func (a *attempt) breakResponse(cause any) {
	if cause != http.ErrAbortHandler { //nolint:errorlint // It is a panic's value.
		panic(cause)
	}
	_ = http.NewResponseController(a.w).Flush()
	setWriteDeadline(a.w, longAgo)
	if !errors.Is(a.r.Context().Err(), context.Canceled) { // A client that has left is no fault.
		panic(cause)
	}
}

// cutAtStop ends a stream once this node's elector has stopped, as Shutdown would
// wait for it. Nothing is cut after ctx has ended.
func (a *attempt) cutAtStop(ctx context.Context, tunnel bool) {
	for range a.elector.Watch(ctx) { // The channel is closed at Stop.
	}
	if !basics.Sleep(ctx, streamGrace) {
		return
	}
	if !tunnel {
		setWriteDeadline(a.w, longAgo) // The client may not be reading.
	}
	a.cancel()
}

// A tunnelWriter gives ReverseProxy a connection that includes what the server has
// already read from it. That connection cannot be half closed, so the tunnel ends
// when the leader closes it.
type tunnelWriter struct{ http.ResponseWriter }

type tunnelConn struct {
	net.Conn
	buffered io.Reader
}

func (c tunnelConn) Read(p []byte) (int, error)    { return c.buffered.Read(p) }
func (w tunnelWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w tunnelWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(w.ResponseWriter).Hijack()
	return tunnelConn{conn, rw}, rw, err
}

// upgrades leaves out h2c, whose tunnel would carry requests past this node's middleware.
func upgrades(r *http.Request) bool {
	protocols := r.Header["Upgrade"]
	return protocols != nil && hasToken(r.Header["Connection"], "upgrade") && !hasToken(protocols, "h2c")
}

// compresses reports whether middleware on this node is set to compress the
// response. The leader must then not, as such middleware may do it a second time.
func (q *request) compresses() bool {
	h := q.w.Header()
	return (h["Content-Encoding"] != nil || hasToken(h["Vary"], "Accept-Encoding")) && q.r.Header["Accept-Encoding"] != nil
}

func hasToken(values []string, token string) bool {
	for _, value := range values {
		for t := range strings.SplitSeq(value, ",") {
			if strings.EqualFold(strings.TrimSpace(t), token) {
				return true
			}
		}
	}
	return false
}

// leaderURL returns a URL that the transport writes as target, byte for byte.
func leaderURL(address, host, target string) *url.URL {
	u, _ := url.Parse(address) // The elector has checked it.
	u.Opaque, u.RawQuery, u.ForceQuery = strings.Cut(target, "?")
	if path := u.Opaque; strings.HasPrefix(path, "//") { // As Opaque, it would be read as a host.
		u.Path, _ = url.PathUnescape(path)
		u.Opaque, u.RawPath = "", path
		if u.EscapedPath() != path {
			u.Opaque = "//" + cmp.Or(host, u.Host) + path
		}
	}
	return u
}
