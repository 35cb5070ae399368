package leader_test

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

func TestBadInputNamesTheValueAndTheFix(t *testing.T) {
	store := memstore.New()
	check := func(want string, store leader.Store, name string, opts ...leader.Option) {
		t.Helper()
		if e, err := leader.New(store, name, opts...); e != nil || !mentions(err, want) || mentions(err, "s3cret") {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
	check("store is nil: pass", nil, "x")
	check("store is nil: pass", (*memstore.Store)(nil), "x")
	for name, want := range map[string]string{
		"":                       `"" is empty: use`,
		" \t":                    "is empty",
		"a{b}":                   `"a{b}" holds braces`,
		"a\x00b":                 `"a\x00b" holds control characters`,
		"a\xff":                  "invalid UTF-8",
		strings.Repeat("n", 257): "257 bytes: use at most 256",
	} {
		check(want, store, name)
	}
	for want, opt := range map[string]leader.Option{
		"option is nil":                       nil,
		"TTL 99ms is out of range: use 100ms": leader.WithTTL(99 * time.Millisecond),
		"TTL 5ns":                             leader.WithTTL(5),
		"TTL 25h0m0s":                         leader.WithTTL(25 * time.Hour),
		"5s leaves no room within the TTL of 5s: use at most 4s":                leader.WithRenewInterval(5 * time.Second),
		"interval 0s is too short":                                              leader.WithRenewInterval(0),
		"drain timeout -1s":                                                     leader.WithDrainTimeout(-time.Second),
		"30ns looks like a number without a unit: write it like 30*time.Second": leader.WithDrainTimeout(30),
		`ID "a\nb"`: leader.WithID("a\nb"),
	} {
		check(want, store, "x", opt)
	}
	for address, want := range map[string]string{
		":8080":                  `":8080" names no host`,
		"0.0.0.0:8080":           "names no host",
		"[::]:8080":              "names no host",
		"node":                   "needs a port",
		"node:0":                 "needs a port",
		"node:70000":             "needs a port",
		"::1:8080":               "not a host and port",
		"a b:80":                 "not a host and port",
		"a<b>:80":                "invalid host name",
		"ftp://node":             "neither http nor https",
		"http://node/api":        "path",
		"http://node?key=s3cret": "query",
		"http://u:s3cret@node":   "password",
		"http://u:s3cret/@node":  "password",
	} {
		check(want, store, "x", leader.WithAddress(address))
	}
}

// addressSeen returns the address under which a follower would know a node.
func addressSeen(t *testing.T, address string) (seen string) {
	onFakeTime(t, func(w *world) {
		w.start("a", leader.WithAddress(address))
		seen = w.start("b").Status().Leader.Address
	})
	return seen
}

func TestInputAsPeopleTypeIt(t *testing.T) {
	for address, want := range map[string]string{
		"":                        "",
		" 127.0.0.1:8080\n":       "http://127.0.0.1:8080",
		"HTTPS://Node.Example/":   "https://node.example",
		"node_1:80/":              "http://node_1:80",
		"[::1]:8080":              "http://[::1]:8080",
		"http://[fe80::1%25Eth0]": "http://[fe80::1%25Eth0]",
	} {
		if got := addressSeen(t, address); got != want {
			t.Errorf("%q became %q, want %q", address, got, want)
		}
	}
	a, errA := leader.New(memstore.New(), " billing\n")
	b, errB := leader.New(memstore.New(), strings.Repeat("ü", 128), leader.WithTTL(100*time.Millisecond), leader.WithLogger(nil))
	if errA != nil || errB != nil || a.Name() != "billing" || a.ID() == b.ID() {
		t.Errorf("errors %v, %v; or name or default IDs wrong", errA, errB)
	}
}

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"node:80", "HTTPS://[::1]/", "http://a//", "//a:1", "http://a:1\\b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, address string) {
		if _, err := leader.New(memstore.New(), "x", leader.WithAddress(address)); err != nil || strings.TrimSpace(address) == "" {
			return
		}
		seen := addressSeen(t, address)
		u, err := url.Parse(seen + "/path")
		if err != nil || u.Hostname() == "" || u.User != nil || u.Path != "/path" || strings.ContainsAny(seen, " \r\n") {
			t.Fatalf("%q became %q", address, seen)
		}
	})
}
