package httpmw

import (
	"iter"
	"net"
	"net/http"
	"strings"
)

// endToEnd leaves out the headers that concern one connection (RFC 9110, 7.6.1).
func endToEnd(h http.Header) iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		listed := h["Connection"]
		for name, values := range h {
			switch name {
			case "Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
				"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect":
			default:
				if !hasToken(listed, name) && !yield(name, values) {
					return
				}
			}
		}
	}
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

// headers gives add each header for the leader, except the host and the body's length.
func (a *attempt) headers(add func(name, value string)) {
	r, identity := a.r, a.compresses()
	client, _, err := net.SplitHostPort(r.RemoteAddr)
	tls := r.TLS != nil
	for name, values := range endToEnd(r.Header) {
		switch {
		case name == "Host" || name == "Content-Length":
		case name == "Content-Encoding" && a.decoded:
		case name == "Accept-Encoding" && identity:
			add(name, "identity")
		case name == "X-Forwarded-For" && err == nil:
		default:
			tls = tls && name != "X-Forwarded-Proto"
			for _, value := range values {
				add(name, value)
			}
		}
	}
	if err == nil {
		if before := r.Header["X-Forwarded-For"]; len(before) > 0 {
			client = strings.Join(before, ", ") + ", " + client
		}
		add("X-Forwarded-For", client)
	}
	if tls {
		add("X-Forwarded-Proto", "https")
	}
	if hasToken(r.Header["Te"], "trailers") {
		add("Te", "trailers")
	}
	if upgrades(r) {
		add("Connection", "Upgrade")
		add("Upgrade", strings.Join(r.Header["Upgrade"], ", "))
	}
	if a.hop.confirm != byNone {
		add("Expect", "100-continue")
	}
	add(forwardHeader, a.hop.String())
}

// upgrades leaves out h2c, whose tunnel would carry requests past this node's middleware.
func upgrades(r *http.Request) bool {
	up := r.Header["Upgrade"]
	return up != nil && hasToken(r.Header["Connection"], "upgrade") && !hasToken(up, "h2c")
}

// compresses reports whether middleware on this node is set to compress the
// response. The leader must then not, as such middleware may do it a second time.
func (t *trip) compresses() bool {
	h := t.w.Header()
	return (h["Content-Encoding"] != nil || hasToken(h["Vary"], "Accept-Encoding")) && t.r.Header["Accept-Encoding"] != nil
}
