package zkstore_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/zkstore"
)

func TestOpenNamesTheCause(t *testing.T) {
	for url, want := range map[string]string{
		"":                              "no scheme",
		"h1:2181,h2:2181":               "no scheme",
		"redis://u:secret@h":            "unknown scheme",
		"zk://u:secret@h/a/../b":        `holds ".."`,
		"zk://h/a{state}":               "braces",
		"zk://h/zookeeper/x":            "belongs to the servers",
		"zk://h/a?password=secret":      "no query",
		"zk://secret@h":                 "both a user and a password",
		"zk://h/" + longRoot:            "use at most 1024",
		"zk://u:secret@h:2181,h:x/root": "not a number",
	} {
		_, err := zkstore.Open(url)
		wantError(t, err, want)
	}
	_, err := zkstore.Open("zk://h", nil)
	wantError(t, err, "option is nil")
	_, err = zkstore.Open("zk://h", zkstore.WithTLS(nil))
	wantError(t, err, "TLS configuration is nil")
}

var longRoot = strings.Repeat("r", 1025)

// failure waits until a store's requests fail with an error that says want.
func failure(t *testing.T, store leader.Store, name, want string) {
	t.Helper()
	h := join(t, store, name)
	var err error
	defer func() { wantError(t, err, want) }()
	testenv.Eventually(t, "an error", func() bool {
		_, err = h.Read(within(t, 100*time.Millisecond), h.Request)
		return err == nil || strings.Contains(err.Error(), want)
	})
}

func TestErrorsWithoutZooKeeper(t *testing.T) {
	store := open(t, "zk://user:secret@"+testenv.FreeAddr(t))
	failure(t, store, "down", "connection refused")
	h := join(t, store, "closed")
	testenv.Must(t, store.Close())
	_, err := h.Read(t.Context(), h.Request)
	wantError(t, err, "store is closed")
	_, err = store.Join("closed", h.self, h)
	wantError(t, err, "store is closed")

	web := httptest.NewUnstartedServer(http.NotFoundHandler())
	web.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			_, _ = conn.Write([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
		}
	}
	web.Start()
	t.Cleanup(web.Close)
	failure(t, open(t, "zk://"+web.Listener.Addr().String()), "web", "not ZooKeeper's")
}

func TestConnection(t *testing.T) {
	t.Parallel()
	server := testenv.StartZooKeeper(t, noSync, longSessions)
	for name, test := range map[string]func(*testing.T, *testenv.ZooKeeper){
		"a URL as people type it":                     untidyURLWorks,
		"the server is found when its name moves":     movedServerIsFound,
		"a silent server is left for another":         silentServerIsLeft,
		"a swap whose reply was lost is recognised":   lostReplyIsRecognised,
		"a call that timed out is not sent later":     abandonedCallIsNotSent,
		"an earlier session's znodes grant nothing":   earlierSessionGrantsNothing,
		"digest authentication protects the election": digestProtects,
		"a value whose reply was lost is recognised":  lostValueReplyIsRecognised,
		"a release that was sent twice says so":       repeatedReleaseIsNotOnce,
		"a connection that keeps breaking is rested":  breakingConnectionIsRested,
	} {
		t.Run(name, func(t *testing.T) { test(t, server) })
	}
}

func untidyURLWorks(t *testing.T, server *testenv.ZooKeeper) {
	join(t, open(t, " ZK://"+testenv.FreeAddr(t)+" , "+server.Addr+",//tenure//untidy/ \n"), "name").take(5)
	if data, _ := get(t, server.Client(), "/tenure/untidy/name"); data != "hand" {
		t.Fatalf("the znode holds %q", data)
	}
}

func movedServerIsFound(t *testing.T, server *testenv.ZooKeeper) {
	var address atomic.Pointer[string]
	_, port, _ := net.SplitHostPort(server.Addr)
	store := open(t, "zk://gone.test,zk.test:"+port+"/tenure", zkstore.WithLookup(func(_ context.Context, host string) ([]string, error) {
		if a := address.Load(); a != nil && host == "zk.test" {
			return []string{*a}, nil
		}
		return nil, errors.New("no such host")
	}))
	e := elect(t, store, "moved", 500*time.Millisecond)
	failure(t, store, "moved", "no such host")

	// The old address takes connections and never answers.
	old, err := net.Listen("tcp", "127.0.0.2:"+port)
	if err != nil {
		old, err = net.Listen("tcp", "[::1]:"+port) // macOS has only one IPv4 loopback address
	}
	testenv.Must(t, err)
	testenv.CloseLater(t, old)
	address.Store(new(old.Addr().(*net.TCPAddr).IP.String()))
	conn, err := old.Accept()
	testenv.Must(t, err)
	testenv.CloseLater(t, conn)
	address.Store(new("127.0.0.1"))
	testenv.Eventually(t, "a term", e.IsLeader)
}

func silentServerIsLeft(t *testing.T, server *testenv.ZooKeeper) {
	links := map[string]*testenv.Link{"a.test": testenv.NewLink(t, server.Addr), "b.test": testenv.NewLink(t, server.Addr)}
	var used atomic.Pointer[testenv.Link]
	url := testenv.ZooKeeperURL(strings.Replace(links["a.test"].Addr, "127.0.0.1", "a.test", 1), strings.Replace(links["b.test"].Addr, "127.0.0.1", "b.test", 1))
	store := open(t, url, zkstore.WithLookup(func(_ context.Context, host string) ([]string, error) {
		used.Store(links[host])
		return []string{"127.0.0.1"}, nil
	}))
	free(t, store, "silent")
	e, admin := elect(t, store, "silent", 5*time.Second, leader.WithRenewInterval(100*time.Millisecond)), server.Client()
	testenv.Eventually(t, "a term", e.IsLeader)
	before, _ := e.Leader()
	_, session := get(t, admin, "/tenure/silent")

	used.Load().Blackhole()
	testenv.Eventually(t, "the znode to pass to a new session", func() bool {
		_, owner := get(t, admin, "/tenure/silent")
		if owner == 0 {
			t.Fatal("the znode was missing, and a classic node could have led")
		}
		return owner != session
	})
	if after, _ := e.Leader(); after != before {
		t.Fatalf("the leader is %+v, and was %+v", after, before)
	}
}

func lostReplyIsRecognised(t *testing.T, server *testenv.ZooKeeper) {
	link, admin := testenv.NewLink(t, server.Addr), server.Client()
	h := join(t, open(t, testenv.ZooKeeperURL(link.Addr)), "reply")
	version := h.read().Version
	h.settle()
	var s leader.Snapshot
	var err error
	swap := func() { s, err = h.Swap(within(t, testenv.Patience), h.Request, version, 5) }
	loseReply(t, link, swap, func() bool { _, owner := get(t, admin, "/tenure/reply"); return owner != 0 })
	if err != nil || s.Nonce != h.self.Nonce || s.Token != 5 || s.Seq != h.Seq {
		t.Fatalf("the swap returned %+v, %v", s.Record, err)
	}
	wantState(t, h.release(5), leader.Free)
	if _, owner := get(t, admin, "/tenure/reply"); owner != 0 {
		t.Fatal("the release left the earlier session's znode")
	}
}

// settle waits until the session has set its watches, so that a request goes out at once.
// The session does that before it serves the next call, and Line leaves it no more to do.
func (h *hand) settle() {
	h.tb.Helper()
	_, err := h.Line(within(h.tb, testenv.Patience))
	testenv.Must(h.tb, err)
}

// loseReply runs request, and loses its reply once applied has returned true.
func loseReply(t *testing.T, link *testenv.Link, request func(), applied func() bool) {
	t.Helper()
	link.HoldReplies()
	var running sync.WaitGroup
	running.Go(request)
	defer running.Wait()
	testenv.Eventually(t, "the request to be applied", applied)
	link.Reset()
	link.Heal()
}

func lostValueReplyIsRecognised(t *testing.T, server *testenv.ZooKeeper) {
	link, direct := testenv.NewLink(t, server.Addr), open(t, server.URL())
	store := open(t, testenv.ZooKeeperURL(link.Addr))
	v, err := swapValue(t, store, "reply", "", "first", 0), error(nil)
	swap := func() { v, err = store.SwapValue(within(t, testenv.Patience), "reply", v.Version, []byte("next"), 0) }
	loseReply(t, link, swap, func() bool { return string(value(t, direct, "reply").Data) == "next" })
	if now := value(t, direct, "reply"); err != nil || v.Version != now.Version {
		t.Fatalf("the swap returned %+v, %v, and the value is %+v", v, err, now)
	}

	before := v.Version
	loseReply(t, link, swap, func() bool {
		now := value(t, direct, "reply")
		return now.Version != before && swapValue(t, direct, "reply", now.Version, "later", 0).Version != ""
	})
	if err == nil || errors.Is(err, leader.ErrConflict) {
		t.Fatalf("a swap that was applied and then replaced returned %v", err)
	}
}

func repeatedReleaseIsNotOnce(t *testing.T, server *testenv.ZooKeeper) {
	link, admin := testenv.NewLink(t, server.Addr), server.Client()
	h := join(t, open(t, testenv.ZooKeeperURL(link.Addr)), "once")
	h.take(5)
	testenv.Must(t, lose(admin, "once"))
	if s := h.release(5); s.State != leader.Lost || !s.Once {
		t.Fatalf("a release after a loss returned %+v", s)
	}

	h.take(5)
	h.settle()
	var s leader.Snapshot
	var err error
	release := func() { s, err = h.Release(within(t, testenv.Patience), h.Request, leader.Handover{Token: 5, Next: 6}) }
	loseReply(t, link, release, func() bool {
		record, _ := get(t, admin, "/tenure/once{state}")
		return strings.Contains(record, `"free"`) && lose(admin, "once") == nil
	})
	if err != nil || s.State != leader.Lost || s.Once {
		t.Fatalf("a release that was applied before the loss returned %+v, %v", s, err)
	}
}

func breakingConnectionIsRested(t *testing.T, server *testenv.ZooKeeper) {
	link := testenv.NewLink(t, server.Addr)
	h := join(t, open(t, testenv.ZooKeeperURL(link.Addr)), "breaking")
	connections := 0
	for start := time.Now(); time.Since(start) < 2*time.Second; connections++ {
		h.read()
		link.Reset()
	}
	if connections > 15 {
		t.Fatalf("the store made %d connections in 2 s", connections)
	}
}

func abandonedCallIsNotSent(t *testing.T, server *testenv.ZooKeeper) {
	link := testenv.NewLink(t, server.Addr)
	h := join(t, open(t, testenv.ZooKeeperURL(link.Addr)), "queued")
	before := h.read()
	link.Blackhole()
	link.Reset()
	_, err := h.Swap(within(t, 100*time.Millisecond), h.Request, before.Version, 5)
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a swap without a server returned %v", err)
	}
	link.Heal()
	if after := h.read(); after.Record != before.Record {
		t.Fatalf("the record became %+v", after.Record)
	}
	if left := seats(server.Client(), "queued"); len(left) != 1 {
		t.Fatalf("one candidate has the seats %q", left)
	}
}

func earlierSessionGrantsNothing(t *testing.T, server *testenv.ZooKeeper) {
	candidate := leader.Candidate{ID: "same", Address: "http://10.0.0.7:8080", TTL: idleTTL}
	joinAs(t, open(t, server.URL()), "survivor", candidate).take(5)
	e := elect(t, open(t, server.URL()), "survivor", time.Second, leader.WithID(candidate.ID), leader.WithAddress(candidate.Address))
	if info, err := e.WaitForLeader(within(t, testenv.Patience)); err != nil || info.Token != 5 || e.IsLeader() {
		t.Fatalf("a namesake sees the leader %+v (%v), and leads: %v", info, err, e.IsLeader())
	}
}

func digestProtects(t *testing.T, server *testenv.ZooKeeper) {
	link := testenv.NewLink(t, server.Addr)
	url := "zk://app:secret%2F:@" + link.Addr + "/private/app"
	holder, follower := join(t, open(t, url), "name"), join(t, open(t, url), "name")
	holder.take(5)
	follower.read()
	link.Reset() // each connection logs in
	follower.read()
	if s := holder.release(5); s.Nonce != follower.self.Nonce {
		t.Fatalf("the release left %+v", s.Record)
	}
	follower.take(6)

	stranger, owner := server.Client(), server.Client()
	testenv.Must(t, owner.AddAuth("digest", []byte("app:secret/:")))
	for paths := []string{"/private"}; len(paths) > 0; paths = paths[1:] {
		if _, _, err := stranger.Get(paths[0]); !errors.Is(err, zk.ErrNoAuth) {
			t.Errorf("reading %s without the password: %v", paths[0], err)
		}
		children, _, err := owner.Children(paths[0])
		testenv.Must(t, err)
		for _, child := range children {
			paths = append(paths, paths[0]+"/"+child)
		}
	}
	failure(t, open(t, "zk://app:secret2@"+server.Addr+"/private/app"), "name", "check the user and password")
}

func TestSessionLastsTwoOfTheLongestTTL(t *testing.T) {
	t.Parallel()
	server := testenv.StartZooKeeper(t, noSync)
	store := open(t, server.URL())
	for _, c := range []struct {
		ttl  time.Duration
		want string
	}{{time.Second, "to=4000,"}, {7 * time.Second, "to=14000,"}, {3 * time.Second, "to=14000,"}} {
		joinAs(t, store, "name", leader.Candidate{ID: "hand", TTL: c.ttl}).read()
		if connections := server.Ask("cons"); !strings.Contains(connections, c.want) {
			t.Fatalf("after a TTL of %v the connections are\n%s\nwant %s", c.ttl, connections, c.want)
		}
	}
}

// selfSigned returns a certificate for 127.0.0.1, and a PEM file with it and its key.
func selfSigned(t *testing.T) (tls.Certificate, string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testenv.Must(t, err)
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	template.Subject.CommonName = "test"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testenv.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	testenv.Must(t, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	file := filepath.Join(t.TempDir(), "key.pem")
	testenv.Must(t, os.WriteFile(file, text, 0o600))
	cert, err := tls.X509KeyPair(text, text)
	testenv.Must(t, err)
	return cert, file
}

func TestTLS(t *testing.T) {
	t.Parallel()
	cert, file := selfSigned(t)
	addr := testenv.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	testenv.StartZooKeeper(t, noSync, "secureClientPortAddress="+host, "secureClientPort="+port,
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
		"ssl.keyStore.location="+file, "ssl.trustStore.location="+file)

	roots := x509.NewCertPool()
	roots.AddCert(cert.Leaf)
	join(t, open(t, "zks://"+addr, zkstore.WithTLS(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{cert}})), "name").take(5)
	failure(t, open(t, "zks://"+addr), "name", "x509")
	failure(t, open(t, "zk://"+addr), "name", "TLS")
	failure(t, open(t, "zks://"+addr, zkstore.WithTLS(&tls.Config{RootCAs: roots})), "name", "certificate")
}
