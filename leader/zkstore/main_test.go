package zkstore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/storetest"
	"github.com/tenure/tenure/leader/zkstore"
)

func TestMain(m *testing.M) {
	fleet.Main(func(url string) (leader.Store, error) { return zkstore.Open(url) })
	leaks.Main(m)
}

const (
	noSync = "forceSync=no"
	// longSessions outlast a test's patience, so nothing can wait for one to expire.
	longSessions = "minSessionTimeout=120000\nmaxSessionTimeout=120000"
	// idleTTL is so long that no poll or renewal happens during a test.
	idleTTL = time.Hour
)

func runSuite(t *testing.T, admin *zk.Conn, url string) {
	storetest.Run(t, func(*testing.T) storetest.Backend {
		return storetest.Backend{
			Open: func() (leader.Store, error) { return zkstore.Open(url) },
			Lose: func(name string) error { return lose(admin, name) },
		}
	})
}

func lose(admin *zk.Conn, name string) error {
	_, _ = admin.Sync("/") // the admin's server may lag
	return errors.Join(testenv.DeleteZnodes(admin, "/tenure/"+name), testenv.DeleteZnodes(admin, "/tenure/"+name+"{state}"))
}

func TestSuite(t *testing.T) {
	t.Parallel()
	server := testenv.StartZooKeeper(t)
	runSuite(t, server.Client(), server.URL())
}

// sideBySide runs tests that mostly wait all at once, whatever the limit on parallel tests.
func sideBySide(t *testing.T, server *testenv.ZooKeeper, tests map[string]func(*testing.T, *testenv.ZooKeeper)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, server) }) })
	}
	running.Wait()
}

func open(tb testing.TB, url string, opts ...zkstore.Option) *zkstore.Store {
	tb.Helper()
	store, err := zkstore.Open(url, opts...)
	testenv.Must(tb, err)
	testenv.CloseLater(tb, store)
	return store
}

func elect(tb testing.TB, store leader.Store, name string, ttl time.Duration, opts ...leader.Option) *leader.Elector {
	tb.Helper()
	e, err := leader.New(store, name, append(opts, leader.WithTTL(ttl), leader.WithLogger(slog.New(slog.DiscardHandler)))...)
	testenv.Must(tb, err)
	testenv.Must(tb, e.Start())
	tb.Cleanup(func() { _ = e.Stop(context.Background()) }) // the server may be gone
	return e
}

// A hand is a candidate whose requests a test makes itself.
type hand struct {
	leader.Session
	leader.Request
	self leader.Candidate
	tb   testing.TB

	heard atomic.Pointer[leader.Snapshot]
	wakes atomic.Int64
}

func (h *hand) Announce(s leader.Snapshot) { h.heard.Store(&s) }
func (h *hand) Wake()                      { h.wakes.Add(1) }
func (*hand) Cut()                         {}

// hears waits for the announcement of a record.
func (h *hand) hears(rec leader.Record) {
	h.tb.Helper()
	testenv.Eventually(h.tb, "an announcement", func() bool { s := h.heard.Load(); return s != nil && s.Record == rec })
}

func join(tb testing.TB, store leader.Store, name string) *hand {
	tb.Helper()
	return joinAs(tb, store, name, leader.Candidate{ID: "hand", TTL: idleTTL})
}

func joinAs(tb testing.TB, store leader.Store, name string, c leader.Candidate) *hand {
	tb.Helper()
	c.Nonce = rand.Text()
	h := &hand{tb: tb, self: c, Request: leader.Request{Seq: 1, Standing: true}}
	var err error
	h.Session, err = store.Join(name, c, h)
	testenv.Must(tb, err)
	tb.Cleanup(h.Close)
	return h
}

func within(tb testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	tb.Cleanup(cancel)
	return ctx
}

func (h *hand) must(s leader.Snapshot, err error) leader.Snapshot {
	h.tb.Helper()
	testenv.Must(h.tb, err)
	return s
}

func (h *hand) read() leader.Snapshot {
	h.tb.Helper()
	return h.must(h.Read(within(h.tb, testenv.Patience), h.Request))
}

func (h *hand) swap(version string, token int64) leader.Snapshot {
	h.tb.Helper()
	return h.must(h.Swap(within(h.tb, testenv.Patience), h.Request, version, token))
}

func (h *hand) release(token int64) leader.Snapshot {
	h.tb.Helper()
	return h.must(h.Release(within(h.tb, testenv.Patience), h.Request, leader.Handover{Token: token, Next: token + 1}))
}

func (h *hand) take(token int64) leader.Snapshot {
	h.tb.Helper()
	s := h.swap(h.read().Version, token)
	if s.Nonce != h.self.Nonce || s.Token != token {
		h.tb.Fatalf("a swap on the current version left %+v", s.Record)
	}
	return s
}

// free leaves a released record, which spares electors the wait of a first election.
func free(tb testing.TB, store leader.Store, name string) {
	tb.Helper()
	h := joinAs(tb, store, name, leader.Candidate{ID: "hand", TTL: 100 * time.Millisecond})
	h.Standing = false
	h.take(1)
	h.release(1)
	h.Close()
}

func wantState(tb testing.TB, s leader.Snapshot, want leader.RecordState) {
	tb.Helper()
	if s.State != want {
		tb.Fatalf("the record is %+v, want it %s", s.Record, want)
	}
}

func wantError(tb testing.TB, err error, want string) {
	tb.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
		tb.Fatalf("got the error %v, want one that says %q and shows no password", err, want)
	}
}

// get returns a znode's data and the session that owns it, or nothing.
func get(tb testing.TB, admin *zk.Conn, path string) (data string, owner int64) {
	tb.Helper()
	b, stat, err := admin.Get(path)
	if errors.Is(err, zk.ErrNoNode) {
		return "", 0
	}
	testenv.Must(tb, err)
	return string(b), stat.EphemeralOwner
}

// seats lists the znodes in an election's line.
func seats(admin *zk.Conn, name string) (paths []string) {
	record := "/tenure/" + name + "{state}"
	epochs, _, _ := admin.Children(record)
	for _, epoch := range epochs {
		names, _, _ := admin.Children(record + "/" + epoch)
		for _, name := range names {
			paths = append(paths, record+"/"+epoch+"/"+name)
		}
	}
	return paths
}

// gauge returns one of the figures of the command mntr.
func gauge(tb testing.TB, server *testenv.ZooKeeper, name string) int {
	tb.Helper()
	match := regexp.MustCompile(`(?m)^zk_` + name + `\s+(\d+)`).FindStringSubmatch(server.Ask("mntr"))
	if match == nil {
		tb.Fatalf("mntr does not report %s", name)
	}
	n, err := strconv.Atoi(match[1])
	testenv.Must(tb, err)
	return n
}

// A ring is electors that hand the term around, each on its own connection.
type ring struct {
	tb      testing.TB
	elected chan election
	leading *leader.Elector
}

type election struct {
	*leader.Elector
	at time.Time
}

func newRing(tb testing.TB, admin *zk.Conn, open func() leader.Store, name string, size int, ttl time.Duration) *ring {
	r := &ring{tb: tb, elected: make(chan election, 1)}
	free(tb, open(), name)
	for range size {
		e := elect(tb, open(), name, ttl)
		go func() {
			_ = e.WhileLeader(tb.Context(), func(context.Context) error { // ends with the test
				select {
				case r.elected <- election{e, time.Now()}:
				case <-tb.Context().Done():
				}
				return nil
			})
		}()
	}
	r.await()
	testenv.Eventually(tb, "all to be in line", func() bool { return len(seats(admin, name)) == size-1 })
	return r
}

func (r *ring) await() time.Time {
	select {
	case next := <-r.elected:
		r.leading = next.Elector
		return next.at
	case <-time.After(testenv.Patience):
		r.tb.Fatal("nobody was elected")
		return time.Time{}
	}
}

// handOver returns the time from just before a release to another node's election.
func (r *ring) handOver() time.Duration {
	old, start := r.leading, time.Now()
	testenv.Must(r.tb, old.Resign(r.tb.Context()))
	took := r.await().Sub(start)
	if r.leading == old {
		r.tb.Fatal("the term was not handed over")
	}
	return took
}
