package httpmw

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync"
	"time"
)

var errAbandoned = errors.New("the attempt to forward the request was given up")

// A bodyState says whether the transport may send the body.
type bodyState int

const (
	pending   bodyState = iota // not yet
	released                   // it may, so the leader may run the handler
	abandoned                  // it never may
)

// An exchange is the RoundTripper of one attempt, and the body that it sends.
//
// A server that shuts down closes connections on which a request is just
// arriving, and to the sender that looks like a crash after the handler ran. So
// the body is held back until the leader has admitted the request and answered
// "100 Continue", and the leader runs no handler without it. Until then the
// request cannot have run; from then on, a shutdown waits for it.
type exchange struct {
	transport http.RoundTripper
	ctx       context.Context // lacks ReverseProxy's trace, which would relay the "100 Continue"
	hop       hop
	payload   payload
	http2     bool            // the leader is known to be reached by HTTP/2
	begun     <-chan struct{} // closed when the client begins a body that was late; otherwise nil
	onRelease func()
	decided   chan struct{} // closed when the body is no longer pending

	clientTrailer, trailer http.Header

	mu sync.Mutex
	progress
}

// progress is how far an exchange has come.
type progress struct {
	body    bodyState
	traced  bool // the transport reports its connections
	conn    httptrace.GotConnInfo
	bodyErr error // the client's body failed
}

// sent reports whether the leader may have the headers.
func (p progress) sent() bool { return p.conn.Conn != nil || !p.traced }

// disconnected reports whether the transport has closed the connection. It sets no
// read deadlines of its own, so clearing one changes nothing.
func (p progress) disconnected() bool {
	return p.conn.Conn != nil && errors.Is(p.conn.Conn.SetReadDeadline(time.Time{}), net.ErrClosed)
}

// committed reports whether the leader may have all that a guarded handler needs to run.
func (p progress) committed(h hop) bool {
	return p.sent() && (p.body == released || h.confirm == byNone)
}

// RoundTrip sends the headers of out, and the payload once it is released.
func (x *exchange) RoundTrip(out *http.Request) (*http.Response, error) {
	out = out.WithContext(httptrace.WithClientTrace(x.ctx, &httptrace.ClientTrace{
		GetConn: func(string) { x.update(func() { x.traced = true }) },
		GotConn: func(c httptrace.GotConnInfo) { x.update(func() { x.conn = c }) },
		// A transport without an ExpectContinueTimeout does not call Got100Continue.
		Got1xxResponse: func(code int, _ textproto.MIMEHeader) error {
			if code == http.StatusContinue {
				x.decide(released)
			}
			return nil
		},
	}))
	out.Header.Set(forwardHeader, x.hop.String())
	out.Header.Del("Expect")
	if x.hop.confirm != byNone {
		out.Header.Set("Expect", "100-continue")
	}
	out.ProtoMajor, out.ProtoMinor = 1, 1 // The transport ignores Expect for HTTP/1.0.
	// With a Body and no GetBody, the transport never repeats a request by itself.
	out.Body, out.GetBody, out.ContentLength, out.TransferEncoding = x, nil, x.payload.length, nil
	x.trailer = out.Trailer
	switch bodiless := x.payload.empty && x.hop.confirm == byNone; {
	case bodiless && x.http2: // That transport repeats only what the server says it has not begun.
		out.Body, out.ContentLength = http.NoBody, 0
	case bodiless:
		out.ContentLength, out.TransferEncoding = -1, []string{"identity"}
	case out.ContentLength <= 0 || len(out.Trailer) > 0:
		out.ContentLength, out.TransferEncoding = -1, []string{"chunked"}
	}
	return x.transport.RoundTrip(out)
}

func (x *exchange) current() progress { return x.update(func() {}) }

// update makes a change, and returns the progress.
func (x *exchange) update(change func()) progress {
	x.mu.Lock()
	defer x.mu.Unlock()
	change()
	return x.progress
}

// decide releases or abandons the body, whichever is asked first.
func (x *exchange) decide(state bodyState) progress {
	return x.update(func() {
		if x.body != pending {
			return
		}
		x.body = state
		if state == released {
			x.onRelease()
		}
		close(x.decided)
	})
}

// Read gives the transport the payload, once it is released.
func (x *exchange) Read(p []byte) (int, error) {
	// A transport that reads the body before it connects would wait for ever.
	if x.begun == nil && (x.hop.confirm == byNone || x.current().conn.Conn == nil) {
		x.decide(released)
	}
	select {
	case <-x.decided:
	case <-x.begun: // Until then, a refusal loses nothing.
		x.decide(released)
	case <-x.ctx.Done():
	}
	if x.ctx.Err() != nil || x.current().body != released {
		return 0, errAbandoned
	}
	n, err := x.payload.Read(p)
	if err == io.EOF { //nolint:errorlint // A Reader returns it bare.
		if x.trailer != nil {
			maps.Copy(x.trailer, x.clientTrailer)
		}
	} else if err != nil {
		x.update(func() { x.bodyErr = err })
	}
	return n, err
}

// Close leaves the client's body open for the next attempt.
func (x *exchange) Close() error {
	x.decide(abandoned)
	return nil
}
