package released

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/internal/witness"
)

// binaries are builds of the program in ./node. The last is the present code too, built
// from its file and not as a package.
type binaries struct{ released, current, fromFile string }

func TestReleasedAndCurrentNodes(t *testing.T) {
	b := binaries{testenv.BuildReleased(t, "node"), testenv.Build(t, "node"), filepath.Join(t.TempDir(), "another-name")}
	if out, err := exec.Command("go", "build", "-o", b.fromFile, "node/main.go").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for name, start := range map[string]func(*testing.T) server{"Redis": startRedis, "ZooKeeper": startZooKeeper} {
		for order, pair := range map[string][2]string{"update": {b.released, b.current}, "rollback": {b.current, b.released}} {
			t.Run(name+"/"+order, func(t *testing.T) {
				t.Parallel()
				shareAnElection(t, start(t), pair[0], pair[1])
			})
		}
	}
	t.Run("fx", func(t *testing.T) {
		t.Parallel()
		shareTheDefaultName(t, b)
	})
}

// A server is a store, and the ways in which it loses data.
type server struct {
	addr         string
	url          func(addr string) string
	deleteData   func()
	restartEmpty func()
}

func startRedis(t *testing.T) server {
	redis := testenv.StartRedis(t)
	return server{
		addr:         redis.Addr,
		url:          func(addr string) string { return "redis://" + addr },
		deleteData:   func() { testenv.Must(t, redis.Client().FlushAll(t.Context()).Err()) },
		restartEmpty: redis.Restart,
	}
}

func startZooKeeper(t *testing.T) server {
	zk := testenv.StartZooKeeper(t, "forceSync=no")
	return server{
		addr:         zk.Addr,
		url:          func(addr string) string { return testenv.ZooKeeperURL(addr) },
		deleteData:   func() { testenv.Must(t, testenv.DeleteZnodes(zk.Client(), "/tenure")) },
		restartEmpty: func() { zk.Wipe(); zk.Restart() },
	}
}

// A replica is one build, whose process comes and goes, and its link to the store.
type replica struct {
	*fleet.Node
	binary string
	link   *testenv.Link
}

// shareAnElection puts a leader of one build and a follower of another through each kind
// of change. The fleet fails the test on an overlap or a token that does not rise.
func shareAnElection(t *testing.T, s server, firstBinary, secondBinary string) {
	const ttl = 3 * time.Second
	f := fleet.New(t)
	start := func(r *replica) { r.Node = f.StartProgram(r.binary, s.url(r.link.Addr), ttl) }
	first := &replica{binary: firstBinary, link: testenv.NewLink(t, s.addr)}
	second := &replica{binary: secondBinary, link: testenv.NewLink(t, s.addr)}
	start(first)
	f.Leader()
	start(second)

	// moveLead has the other node resign until to leads. That can take several tries on a busy
	// machine, because a successor that is slow to take up its term is passed over.
	moveLead := func(to *replica) witness.Term {
		t.Helper()
		node, term := f.Leader()
		for tries := 0; node != to.Node; tries++ {
			if tries == 5 {
				t.Fatalf("%s does not take the term that %s resigns", to.ID, node.ID)
			}
			to.Follows(term.Token)
			node.Resign()
			node, term = f.LeaderAfter(term.Token)
		}
		return term
	}
	// passes makes from the leader, and causes an event after which to must lead next. It
	// returns for how long nobody led.
	passes := func(from, to *replica, what string, event func()) time.Duration {
		t.Helper()
		before := moveLead(from)
		to.Follows(before.Token)
		time.Sleep(ttl / 2) // for a poll, which puts a node back in line after a loss
		event()
		node, after := f.LeaderAfter(before.Token)
		if node != to.Node {
			t.Fatalf("after %s, %s leads and not %s", what, node.ID, to.ID)
		}
		terms := f.Terms()
		gap := after.First.Sub(terms[slices.IndexFunc(terms, func(term witness.Term) bool { return term.Token == after.Token })-1].Last)
		t.Logf("after %s nobody led for %v", what, gap)
		return gap
	}
	handsOver := func(from, to *replica, what string, event func()) {
		t.Helper()
		if gap := passes(from, to, what, event); gap > ttl/2 {
			t.Errorf("%s was no handover", what)
		}
	}

	handsOver(first, second, "a resignation", func() { moveLead(second) })
	handsOver(first, second, "a stop", func() { first.Terminate() })
	start(first)
	passes(first, second, "a crash", func() { first.Kill() })
	start(first)

	// The leader's lease runs on, unknown to the store.
	loses := func(what string, lose func()) {
		t.Helper()
		passes(first, second, what, func() {
			first.link.Blackhole()
			lose()
		})
		first.link.Heal()
	}
	loses("a deletion", s.deleteData)
	loses("an empty restart", s.restartEmpty)

	// A leader that can reach the store restores its term, and can then hand it over.
	_, term := f.Leader()
	first.Follows(term.Token)
	s.deleteData()
	time.Sleep(ttl)
	if _, now := f.Leader(); now.Token != term.Token {
		t.Errorf("a deletion ended term %d", term.Token)
	}
	handsOver(second, first, "a stop after a deletion", func() { second.Terminate() })
}
