package httpmw

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strings"
)

// overTransport is a round trip through the transport, with the attempt as its body.
func (a *attempt) overTransport() (*http.Response, error) {
	header := make(http.Header, len(a.r.Header)+4)
	header["User-Agent"] = nil // or the transport adds its own
	a.headers(func(name, value string) { header[name] = append(header[name], value) })
	a.locked(func() { a.decided = make(chan struct{}) })
	a.outgoing = a.trailer.Clone()
	out := &http.Request{
		Method: a.r.Method, URL: leaderURL(a.to.Address, a.r.Host, target(a.r)), Host: a.r.Host, Header: header,
		ProtoMajor: 1, ProtoMinor: 1, // or the transport ignores Expect
		// Always a Body, and no GetBody: the transport repeats any other GET by itself.
		Body: a, ContentLength: a.length, Trailer: a.outgoing,
	}
	if a.empty() && a.hop.confirm == byNone {
		out.ContentLength, out.TransferEncoding = -1, []string{"identity"}
	} else if out.ContentLength <= 0 || len(a.trailer) > 0 {
		out.ContentLength, out.TransferEncoding = -1, []string{"chunked"}
	}
	return a.transport.RoundTrip(out.WithContext(httptrace.WithClientTrace(a.watch(), &httptrace.ClientTrace{
		GetConn: func(string) { a.locked(func() { a.traced = true }) },
		GotConn: func(httptrace.GotConnInfo) { a.locked(func() { a.connected = true }) },
		// Got100Continue is not called by a transport without an ExpectContinueTimeout.
		Got1xxResponse: func(code int, _ textproto.MIMEHeader) error {
			if code == http.StatusContinue {
				a.decide(true)
			}
			return nil
		},
	})))
}

// leaderURL returns a URL that the transport writes as target, byte for byte.
func leaderURL(address, host, target string) *url.URL {
	u, _ := url.Parse(address) // the elector has checked it
	u.Opaque, u.RawQuery, u.ForceQuery = strings.Cut(target, "?")
	if path := u.Opaque; strings.HasPrefix(path, "//") { // as Opaque, it would be read as a host
		u.Path, _ = url.PathUnescape(path)
		if u.Opaque, u.RawPath = "", path; u.EscapedPath() != path {
			u.Opaque = "//" + cmp.Or(host, u.Host) + path
		}
	}
	return u
}

// Read gives the transport the body, once it is released.
func (a *attempt) Read(p []byte) (int, error) {
	var begun <-chan struct{}
	a.locked(func() {
		switch {
		case a.hop.confirm == byNone && !a.source.begun():
			begun = a.source.ready // until then, a refusal loses nothing
		// A transport that reads the body before it connects would wait for ever.
		case a.hop.confirm == byNone || !a.connected:
			a.decideLocked(true)
		}
	})
	select {
	case <-a.decided:
	case <-begun:
		a.decide(true)
	case <-a.r.Context().Done():
		a.decide(false)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.withheld || a.over {
		return 0, errNotTaken
	}
	var n int
	var err error
	if a.source == &a.body { // it waits for the client
		a.mu.Unlock()
		n, err = a.readExact(p)
		a.mu.Lock()
	} else {
		n, err = a.source.Read(p)
	}
	if a.drained = err == io.EOF; !a.drained { //nolint:errorlint // a Reader returns it bare
		a.bodyErr = err
	} else if a.outgoing != nil {
		maps.Copy(a.outgoing, a.r.Trailer)
	}
	return n, err
}

// Close leaves the client's body open for the next attempt.
func (a *attempt) Close() error {
	a.decide(false)
	return nil
}
