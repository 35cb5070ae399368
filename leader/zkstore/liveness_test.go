package zkstore_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// TestLiveness has the events that must not leave an election without a leader, or with
// a wrong one. They mostly wait, so they share a server and run side by side.
func TestLiveness(t *testing.T) {
	t.Parallel()
	server := testenv.StartZooKeeper(t, noSync, longSessions)
	sideBySide(t, server, map[string]func(*testing.T, *testenv.ZooKeeper){
		"steady when a round trip is a tenth of the TTL":  steadyOnASlowLink,
		"a latecomer does not name a dead leader":         latecomerNamesNoDeadLeader,
		"a TTL that was lowered is forgotten":             loweredTTLIsForgotten,
		"a handover to a dead follower is passed on":      handoverToADeadFollower,
		"a rollback without a restart gives no two terms": rollbackWithoutARestart,
		"trouble between requests does not spin":          wakeUpsArePaced,
	})
}

func steadyOnASlowLink(t *testing.T, server *testenv.ZooKeeper) {
	const ttl = 5 * time.Second
	admin, link := server.Client(), testenv.NewLink(t, server.Addr)
	link.SetDelay(ttl / 20)
	free(t, open(t, server.URL()), "slow")
	start := func(opts ...leader.Option) *leader.Elector {
		return elect(t, open(t, testenv.ZooKeeperURL(link.Addr)), "slow", ttl, opts...)
	}
	first := start()
	token := testenv.Leads(t, first)
	second, third := start(leader.WithPriority(1)), start()
	all := []*leader.Elector{first, second, third}
	testenv.Eventually(t, "all to be in line", func() bool {
		return len(seats(admin, "slow")) == 2 && second.Status().Err == nil && third.Status().Err == nil
	})
	time.Sleep(ttl / 2)

	failures := map[*leader.Elector]uint64{}
	for _, e := range all {
		failures[e] = e.Stats().Errors
	}
	for end := time.Now().Add(ttl); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		for _, e := range all {
			// A poll may wait behind a watch's read, and a busy machine then takes the rest of its time.
			if s := e.Status(); e.Stats().Errors > failures[e]+1 || s.Leader.Token != token {
				t.Fatalf("during term %d a node reports %+v", token, s)
			}
		}
	}
	testenv.Must(t, first.Stop(t.Context()))
	testenv.Eventually(t, "a successor", func() bool { return second.IsLeader() || third.IsLeader() })
}

// killable returns a store, and a function that cuts it off for good. Its ZooKeeper
// session lives on, as that of a killed process does.
func killable(t *testing.T, server *testenv.ZooKeeper) (store leader.Store, kill func()) {
	link := testenv.NewLink(t, server.Addr)
	store = open(t, testenv.ZooKeeperURL(link.Addr))
	return store, func() {
		link.SetTarget(testenv.FreeAddr(t))
		link.Reset()
	}
}

func latecomerNamesNoDeadLeader(t *testing.T, server *testenv.ZooKeeper) {
	const ttl = time.Second
	store, kill := killable(t, server)
	joinAs(t, store, "dead", leader.Candidate{ID: "dead", Address: "http://10.0.0.7:8080", TTL: ttl}).take(5)
	kill()
	time.Sleep(2 * ttl)

	started := time.Now()
	e := elect(t, open(t, server.URL()), "dead", ttl)
	testenv.Eventually(t, "a term", func() bool {
		info, _ := e.Leader()
		if info.ID == "dead" {
			t.Fatal("the latecomer names the dead leader")
		}
		return info.ID == e.ID()
	})
	if waited := time.Since(started); waited < ttl {
		t.Fatalf("the latecomer led after %v, before it had watched the record for a TTL", waited)
	}
}

func loweredTTLIsForgotten(t *testing.T, server *testenv.ZooKeeper) {
	const oldTTL, newTTL = 4 * time.Second, 2 * time.Second
	store := open(t, server.URL())
	free(t, store, "lowered")
	old := elect(t, store, "lowered", oldTTL)
	testenv.Leads(t, old)
	doomed, kill := killable(t, server)
	next, last := elect(t, doomed, "lowered", newTTL), elect(t, store, "lowered", newTTL)
	testenv.Follows(t, next, old)
	testenv.Follows(t, last, old)
	testenv.Must(t, last.Pause(t.Context())) // so that it leaves its placeholder standing
	testenv.Must(t, old.Stop(t.Context()))
	testenv.Eventually(t, "the old TTL to be forgotten", func() bool {
		return next.Status().TTL == newTTL && last.Status().TTL == newTTL
	})

	kill()
	testenv.Must(t, lose(server.Client(), "lowered"))
	var election leader.Inspection
	testenv.Eventually(t, "a placeholder", func() bool {
		election, _ = store.Inspect(t.Context(), "lowered")
		return election.State == leader.Lost
	})
	if election.TTL != newTTL {
		t.Fatalf("candidates must wait for %v", election.TTL)
	}
	last.Resume()
	testenv.Leads(t, last)
}

func handoverToADeadFollower(t *testing.T, server *testenv.ZooKeeper) {
	// Nobody polls during the test, so the next in line can only hear of the record.
	const ttl = 20 * time.Second
	rarely, admin := leader.WithRenewInterval(ttl*4/5), server.Client()
	free(t, open(t, server.URL()), "skipped")
	first := elect(t, open(t, server.URL()), "skipped", ttl, rarely)
	testenv.Leads(t, first)
	store, kill := killable(t, server)
	joinAs(t, store, "skipped", leader.Candidate{ID: "dead", TTL: ttl}).read()
	next := elect(t, open(t, server.URL()), "skipped", ttl, rarely)
	testenv.Eventually(t, "both to be in line", func() bool { return len(seats(admin, "skipped")) == 2 })
	kill()

	start := time.Now()
	testenv.Must(t, first.Stop(t.Context()))
	if info, _ := next.WaitForLeader(t.Context()); info.ID == next.ID() && time.Since(start) < ttl/20 {
		t.Fatal("the term did not go to the dead follower, so this test shows nothing")
	}
	testenv.Leads(t, next)
	took := time.Since(start)
	t.Logf("without a leader for %v, with a TTL of %v", took, ttl)
	if took > ttl/3 {
		t.Fail()
	}
}

// rollbackWithoutARestart puts an older record back under open connections, as the
// restore command of ZooKeeper 3.9 does.
func rollbackWithoutARestart(t *testing.T, server *testenv.ZooKeeper) {
	const ttl, record = 2 * time.Second, "/tenure/restored{state}"
	admin, link := server.Client(), testenv.NewLink(t, server.Addr)
	free(t, open(t, server.URL()), "restored")
	backup, _ := get(t, admin, record)
	first := elect(t, open(t, testenv.ZooKeeperURL(link.Addr)), "restored", ttl)
	testenv.Leads(t, first)
	second := elect(t, open(t, server.URL()), "restored", ttl)
	testenv.Follows(t, second, first)

	link.Blackhole() // so that the lease runs on, and its holder cannot repair the record
	defer link.Heal()
	_, err := admin.Set(record, []byte(backup), -1)
	testenv.Must(t, err)
	testenv.Leads(t, second)
	if first.IsLeader() {
		t.Fatal("two nodes lead")
	}
}

// A spinner makes a request at each wake-up, as an Elector does.
type spinner struct {
	hand
	wake chan struct{}
}

func (s *spinner) Wake() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func wakeUpsArePaced(t *testing.T, server *testenv.ZooKeeper) {
	// The holder cannot read this seat, and no request of its own cures that.
	store, admin := open(t, server.URL()), server.Client()
	join(t, store, "paced").read()
	_, err := admin.SetACL(seats(admin, "paced")[0], zk.WorldACL(zk.PermWrite), -1)
	testenv.Must(t, err)
	s := &spinner{wake: make(chan struct{}, 1)}
	s.tb, s.self, s.Seq = t, leader.Candidate{Nonce: "SPINNER", ID: "spinner", TTL: idleTTL}, 1
	s.Session, err = store.Join("paced", s.self, s)
	testenv.Must(t, err)
	defer s.Close()
	s.take(5)

	wakeUps := 0
	for start := time.Now(); time.Since(start) < time.Second; wakeUps++ {
		select {
		case <-s.wake:
			s.read()
		case <-time.After(testenv.Patience):
			t.Fatal("the session did not ask for a request, so this test shows nothing")
		}
	}
	if wakeUps > 15 {
		t.Fatalf("the session asked for %d requests in a second", wakeUps)
	}
}

// A server that restarts first refuses connections, and may then leave a handshake unanswered.
func TestHandshakeThatHangsAfterRefusalsIsSoonGivenUp(t *testing.T) {
	t.Parallel()
	server, err := net.Listen("tcp", testenv.FreeAddr(t))
	testenv.Must(t, err)
	defer server.Close()
	join(t, open(t, testenv.ZooKeeperURL(server.Addr().String())), "name")
	accept := func() net.Conn {
		conn, err := server.Accept()
		testenv.Must(t, err)
		return conn
	}
	for range 5 {
		testenv.Must(t, accept().Close())
	}
	conn := accept()
	defer conn.Close()
	testenv.Must(t, conn.SetDeadline(time.Now().Add(3*time.Second)))
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the store is still waiting")
	}
}

func TestServerWithoutADigestProvider(t *testing.T) {
	t.Parallel()
	server := testenv.StartZooKeeper(t, noSync, "DigestAuthenticationProvider.enabled=false")
	failure(t, open(t, server.URL()), "name", "no digest provider")
	failure(t, open(t, "zk://user:secret@"+server.Addr), "name", "no digest provider")
}
