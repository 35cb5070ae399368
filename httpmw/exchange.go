package httpmw

import (
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	maxResponseHead = 10 << 20 // as in http.Transport
	goAhead         = "HTTP/1.1 100 Continue\r\n\r\n"
)

var lastChunk = []byte("0\r\n\r\n")

// fitsWire reports whether the request is one to confirm, is all in memory, and
// can be written as it stands.
func (a *attempt) fitsWire() bool {
	return hasWires && a.wires != nil && isPlain(a.r) &&
		(a.hop.confirm == byEmpty || a.hop.confirm == byBody && a.source.whole() && a.length > 0 && len(a.trailer) == 0)
}

// isPlain reports whether nothing in r can pass for the end of a field or a line.
func isPlain(r *http.Request) bool {
	for name, values := range r.Header {
		if !isWord(name) || strings.Contains(name, ":") || slices.ContainsFunc(values, breaksLine) {
			return false
		}
	}
	return isWord(r.Method) && isWord(r.Host) && isWord(target(r)) && !breaksLine(r.RemoteAddr)
}

func breaksLine(s string) bool { return strings.Contains(s, "\n") || strings.Contains(s, "\r") }

// isWord reports whether s is visible ASCII.
func isWord(s string) bool {
	for i := range len(s) {
		if s[i] <= ' ' || s[i] > '~' {
			return false
		}
	}
	return s != ""
}

// overWire is a round trip without http.Transport, which wins back most of what the
// confirmation costs. The transport passes each request between three goroutines.
func (a *attempt) overWire() (*http.Response, error) {
	if w := a.wires.take(a.to.Address); w != nil {
		if res, err := a.exchange(w); err == nil || a.isReleased() || a.ctx.Err() != nil {
			return res, err
		}
		// It closed as the request left.
	}
	w, err := a.wires.connect(a.watch(), a.to.Address)
	if err != nil {
		return nil, err
	}
	return a.exchange(w)
}

func (a *attempt) exchange(w *wire) (*http.Response, error) {
	w.lendTo(a)
	head := w.head
	write := func(parts ...string) {
		for _, s := range parts {
			head = append(head, s...)
		}
	}
	write(a.r.Method, " ", target(a.r), " HTTP/1.1\r\nHost: ", a.r.Host, "\r\n")
	a.headers(func(name, value string) { write(name, ": ", value, "\r\n") })
	body := a.source.head
	if a.hop.confirm == byEmpty {
		body = lastChunk
		write("Transfer-Encoding: chunked\r\n\r\n")
	} else {
		write("Content-Length: ", strconv.Itoa(len(body)), "\r\n\r\n")
	}
	w.send(head)

	w.limit.N = maxResponseHead
	for sent := false; ; {
		switch res, err := w.readResponse(a.r); {
		case err != nil:
			w.release(false)
			return nil, err
		case res == nil || res.StatusCode == http.StatusContinue:
			if !sent && a.decide(a.ctx.Err() == nil) {
				w.send(body)
				sent = true
			}
		case res.StatusCode >= http.StatusOK || res.StatusCode == http.StatusSwitchingProtocols:
			w.flush() // if the response came with the go-ahead
			w.limit.N = math.MaxInt64
			a.reply = wireBody{Reader: res.Body, wire: w, reusable: sent && !res.Close && res.StatusCode >= http.StatusOK}
			res.Body = &a.reply
			return res, nil
		}
	}
}

// readResponse returns nil for the usual "100 Continue", which is not worth parsing.
func (w *wire) readResponse(r *http.Request) (*http.Response, error) {
	if _, err := w.in.Peek(1); err != nil {
		return nil, err
	}
	if start, _ := w.in.Peek(min(len(goAhead), w.in.Buffered())); string(start) == goAhead {
		_, err := w.in.Discard(len(goAhead))
		return nil, err
	}
	return http.ReadResponse(w.in, r)
}
