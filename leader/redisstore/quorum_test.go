package redisstore_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2/server"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// A puppet is a Sentinel that says what the test wants, at the moment it wants.
type puppet struct {
	link *testenv.Link

	mu                 sync.Mutex
	addr, runID, epoch string
	questions          int
	peer               []string // what it knows of another Sentinel
}

type puppets []*puppet

// startPuppets starts three that name primary, and do not know of one another.
func startPuppets(t *testing.T, primary *testenv.Redis) (ps puppets) {
	for range 3 {
		srv, err := server.NewServer("127.0.0.1:0")
		testenv.Must(t, err)
		t.Cleanup(srv.Close)
		p := &puppet{link: testenv.NewLink(t, srv.Addr().String())}
		testenv.Must(t, srv.Register("SENTINEL", func(c *server.Peer, _ string, args []string) {
			p.mu.Lock()
			defer p.mu.Unlock()
			host, port, _ := net.SplitHostPort(p.addr)
			switch args[0] {
			case "myid":
				p.questions++
				c.WriteBulk(p.link.Addr)
			case "get-master-addr-by-name":
				c.WriteStrings([]string{host, port})
			case "master":
				c.WriteStrings([]string{"ip", host, "port", port, "runid", p.runID, "config-epoch", p.epoch})
			default:
				if c.WriteLen(min(len(p.peer), 1)); p.peer != nil {
					c.WriteStrings(p.peer)
				}
			}
		}))
		ps = append(ps, p)
	}
	ps.name(primary.Addr, runID(t, primary), "0")
	return ps
}

func runID(t *testing.T, r *testenv.Redis) string {
	return r.Client().InfoMap(t.Context(), "server").Item("Server", "run_id")
}

func (ps puppets) name(addr, runID, epoch string) {
	for _, p := range ps {
		p.mu.Lock()
		p.addr, p.runID, p.epoch = addr, runID, epoch
		p.mu.Unlock()
	}
}

func (ps puppets) url(more ...string) string {
	for _, p := range ps {
		more = append(more, p.link.Addr)
	}
	return "redis+sentinel://" + strings.Join(more, ",") + "/main"
}

func TestTakeoverNeedsAVoteOfItsOwn(t *testing.T) {
	t.Parallel()
	old, next := testenv.StartRedis(t), testenv.StartRedis(t)
	ps, nextID := startPuppets(t, old), runID(t, next)
	h := join(t, ps.url())
	seen := h.read()
	ps.name(next.Addr, nextID, "1")
	if s := h.swap(seen.Version, 7); s.State != leader.Lost {
		t.Fatalf("took the record on the old primary: %+v", s)
	}
}

func TestPrimaryThatRegainsItsRoleHasLostItsRecords(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	ps := startPuppets(t, primary)
	h := join(t, ps.url())
	h.swap(h.read().Version, 7)
	free := h.release(7)
	ps.name(primary.Addr, runID(t, primary), "2")
	if s := h.swap(free.Version, 8); s.State != leader.Lost {
		t.Fatalf("a record from epoch 0 was believed in epoch 2: %+v", s)
	}
}

func TestHandoverWaitsForNoVote(t *testing.T) {
	t.Parallel()
	ps := startPuppets(t, testenv.StartRedis(t))
	a, b := join(t, ps.url()), join(t, ps.url())
	a.swap(a.read().Version, 7)
	before := time.Now()
	polled := b.read()
	if polled.Voted.Before(before) || polled.Voted.After(time.Now()) {
		t.Fatalf("a first poll at %v rests on a vote from %v", before, polled.Voted)
	}
	receive(t, b.woken)
	for _, p := range ps {
		p.link.Blackhole()
	}
	time.Sleep(300 * time.Millisecond) // too old for a poll
	a.release(7)
	if s := receive(t, b.heard); s.Token != 8 || !s.Voted.Equal(polled.Voted) {
		t.Fatalf("the successor heard %+v, want term 8 and its own vote from %v", s, polled.Voted)
	}
}

func TestTermFromAnotherEpochIsNotAnnounced(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	ps := startPuppets(t, primary)
	a, b := join(t, ps.url()), join(t, ps.url())
	seen := a.read()
	b.read()
	receive(t, b.woken)
	ps.name(primary.Addr, runID(t, primary), "1")
	a.swap(a.swap(seen.Version, 7).Version, 7) // the first finds the record lost
	a.release(7)
	if receive(t, b.woken); len(b.heard) > 0 {
		t.Fatalf("with a vote for epoch 0 it heard %+v", <-b.heard)
	}
	if s := b.read(); s.State != leader.Held || s.Token != 8 {
		t.Fatalf("its next poll found %+v, want its term", s)
	}
}

func TestEveryRequestChecksTheServer(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	ps := startPuppets(t, primary)
	ps.name(primary.Addr, "another", "0")
	e := elect(t, open(t, ps.url()), "a")
	wantError(t, e, "not the primary that the majority names")
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if line, err := join(t, ps.url()).Line(ctx); err == nil || primary.Client().DBSize(t.Context()).Val() != 0 {
		t.Fatalf("the wrong server gave the line %v, or was written to", line)
	}
	ps.name(primary.Addr, "", "1") // as just after a failover
	testenv.Leads(t, e)
}

func TestSentinelListedTwiceVotesOnce(t *testing.T) {
	t.Parallel()
	ps := startPuppets(t, testenv.StartRedis(t))
	ps[1].link.Blackhole()
	ps[2].link.Blackhole()
	first := ps[0].link.Addr
	e := elect(t, open(t, ps.url(first, testenv.NewLink(t, first).Addr, testenv.NewLink(t, first).Addr)), "a")
	wantError(t, e, "1 of 3")
	ps[1].link.Heal()
	testenv.Leads(t, e)
}

func TestStrangerAtASentinelsOldAddressHasNoVote(t *testing.T) {
	t.Parallel()
	ps := startPuppets(t, testenv.StartRedis(t))
	lists := func(id string) {
		host, port, _ := net.SplitHostPort(ps[1].link.Addr)
		ps[0].mu.Lock()
		defer ps[0].mu.Unlock()
		ps[0].peer = []string{"runid", id, "ip", host, "port", port}
	}
	lists("departed")
	e := elect(t, open(t, ps[:1].url()), "a")
	wantError(t, e, "1 of 2", "stranger")
	lists(ps[1].link.Addr)
	testenv.Leads(t, e)
}

// The longest renew interval leaves a tenth of the TTL for a renewal, if its vote takes a twentieth.
func TestRenewalRestsOnARecentVoteDespiteASilentSentinel(t *testing.T) {
	t.Parallel()
	ps := startPuppets(t, testenv.StartRedis(t))
	ps[0].link.Blackhole()
	h := joinWith(t, open(t, ps.url()), name, ttl)
	s := h.swap(h.read().Version, 7)
	h.request.Leading = true
	// A stall slows some renewals, and a wait for the silent Sentinel would slow them all.
	testenv.Eventually(t, "a quick renewal", func() bool {
		time.Sleep(ttl / 15)
		sent := time.Now()
		s = h.swap(s.Version, 7)
		if age := sent.Sub(s.Voted); age > ttl/20 {
			t.Fatalf("a renewal rests on a vote that was %v old", age)
		}
		return time.Since(sent) < ttl/10
	})
}

func TestElectionsShareTheirVotes(t *testing.T) {
	t.Parallel()
	ps := startPuppets(t, testenv.StartRedis(t))
	store, began := open(t, ps.url()), time.Now()
	for i := range 100 {
		joinAs(t, store, fmt.Sprint("shard-", i)).read()
	}
	ps[0].mu.Lock()
	defer ps[0].mu.Unlock()
	// One is due every 250 ms, and while a vote is slow it is asked for again every 50 ms.
	if n, most := ps[0].questions, int(time.Since(began)/(50*time.Millisecond))+2; n > most {
		t.Fatalf("100 polls took %d questions to one Sentinel, want at most %d", n, most)
	}
}
