package httpmw

import (
	"bufio"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// The header is a format between releases, so its text is pinned.
func TestHopFormat(t *testing.T) {
	want := hop{token: 1798880000000000, nonce: "9f2c", confirm: byEmpty, election: "web"}
	if got := want.String(); got != "1 1798880000000000 9f2c empty web" {
		t.Errorf("wrote %q", got)
	}
	if got, ok := parseHop(want.String() + " later fields"); !ok || got != want {
		t.Errorf("read %v, %v", got, ok)
	}
	for _, bad := range []string{"", "2 1 a body", "1 -1 a body", "1 9223372036854775808 a body", "1 1  body", "1 1 aza body", "1 1 a other", "1 1 a"} {
		if _, ok := parseHop(bad); ok {
			t.Errorf("accepted %q", bad)
		}
	}
}

func TestOnlyItsOwnNonceRefusesAHop(t *testing.T) {
	h, other := hop{nonce: newNonce(), confirm: byBody}, newNonce()
	if got, ok := parseHop(h.String()); !ok || got != h {
		t.Errorf("%v came back as %v", h, got)
	}
	for value, want := range map[string]bool{h.nonce + " wait": true, other + " wait": false, h.nonce + "0 wait": false, "": false} {
		if _, got := h.refusal(http.Header{refusedHeader: {value}}); got != want {
			t.Errorf("%q refuses %q: got %v", value, h.nonce, got)
		}
	}
}

func FuzzParseHop(f *testing.F) {
	for _, seed := range []string{"1 5 abc body", "1 0 0 none x", "1 9223372036854775807 f empty", "1 1 a\r\nb body", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		h, ok := parseHop(s)
		if !ok {
			return
		}
		// The nonce goes back into a response header.
		if h.token < 0 || len(h.nonce) > 32 || url.QueryEscape(h.nonce) != h.nonce {
			t.Fatalf("accepted %q", s)
		}
		if again, ok := parseHop(h.String()); !ok || again != h {
			t.Fatalf("%v came back as %v", h, again)
		}
	})
}

// FuzzTarget checks that no request line chooses the host or loses a byte.
func FuzzTarget(f *testing.F) {
	for _, seed := range []string{"/a%2f?b;c", "//x.test/y", "//{a}", "*", "http://x.test", "http://x.test?q", "http://u@x.test//y", "x:@y.test", "/?"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader("GET " + line + " HTTP/1.1\r\nHost: h\r\n\r\n")))
		if err != nil {
			return
		}
		got := target(r)
		if !strings.HasPrefix(got, "/") || r.RequestURI[0] == '/' && got != r.RequestURI {
			t.Fatalf("%q became %q", r.RequestURI, got)
		}
		u := leaderURL("http://leader:1", "h", got)
		if sent := u.RequestURI(); u.Host != "leader:1" || sent != got && sent != "http://h"+got {
			t.Fatalf("%q is sent to %s as %q", got, u.Host, sent)
		}
	})
}
