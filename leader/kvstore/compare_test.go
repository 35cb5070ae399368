package kvstore_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/leader/redisstore"
	"github.com/tenure/tenure/leader/zkstore"
)

var sequences = flag.Uint64("sequences", 8, "how many random sequences of requests each store is compared on")

func TestRedisAgrees(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	admin := server.Client()
	store, err := redisstore.Open(server.URL())
	testenv.Must(t, err)
	testenv.CloseLater(t, store)
	compare(t, store, func(string) error { return admin.FlushAll(t.Context()).Err() })
}

func TestZooKeeperAgrees(t *testing.T) {
	t.Parallel()
	server := testenv.StartZooKeeper(t)
	admin := server.Client()
	store, err := zkstore.Open(server.URL())
	testenv.Must(t, err)
	testenv.CloseLater(t, store)
	compare(t, store, func(name string) error {
		return errors.Join(testenv.DeleteZnodes(admin, "/tenure/"+name), testenv.DeleteZnodes(admin, "/tenure/"+name+"{state}"))
	})
}

// compare plays each seed's requests on kvstore and on store, and wants the same replies.
func compare(t *testing.T, store leader.Store, lose func(name string) error) {
	for seed := range *sequences {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			reference := memstore.New()
			reference.Flush() // like a server, it now cannot know that an election is new
			want := play(t, seed, reference, func(string) error { reference.Flush(); return nil })
			got := play(t, seed, store, lose)
			for i := range min(len(want), len(got)) {
				if got[i] != want[i] {
					t.Fatalf("after\n%s\nthe store: %s\nkvstore:   %s", strings.Join(want[max(i-12, 0):i], "\n"), got[i], want[i])
				}
			}
		})
	}
}

// A game is one sequence of requests, and what came of each.
type game struct {
	*testing.T
	rng      *rand.Rand
	players  []*player
	record   leader.Record // in the last reply
	settled  string        // the holder's nonce when settle last ran
	versions []string      // in order of appearance
	token    int64         // the last one given out
	log      []string
}

func play(t *testing.T, seed uint64, store leader.Store, lose func(name string) error) []string {
	g := &game{T: t, rng: rand.New(rand.NewPCG(seed, 0)), versions: []string{""}, token: 1000}
	name := fmt.Sprint("game", seed)
	for i := range 4 {
		c := candidate(fmt.Sprint("p", i))
		c.TTL, c.Priority = time.Duration(1+g.rng.IntN(2))*time.Minute, g.rng.Int32N(2)
		p := join(t, store, name, c)
		defer p.Close()
		g.players = append(g.players, p)
	}
	for range 60 {
		p := g.players[g.rng.IntN(len(g.players))]
		switch n := g.rng.IntN(20); {
		case n == 0:
			testenv.Must(t, lose(name))
			g.log = append(g.log, "the data is lost")
			g.note(p, "read", p.read())
		case n < 7:
			g.poll(p)
		case n < 13:
			g.swap(p)
		default:
			g.release(p)
		}
		g.settle()
		g.log = append(g.log, fmt.Sprint("the line is ", p.line()))
	}
	return g.log
}

// settle has the old and the new holder poll. A store may move them in line at once,
// or only then.
func (g *game) settle() {
	for g.settled != g.record.Nonce {
		was, is := g.settled, g.record.Nonce
		g.settled = is
		for _, p := range g.players {
			if p.Nonce == was || p.Nonce == is {
				g.note(p, "read", p.read())
			}
		}
	}
}

func (g *game) poll(p *player) {
	p.request.Standing = g.rng.IntN(4) > 0
	p.request.TTL = p.TTL * time.Duration(1+g.rng.IntN(2))
	if g.rng.IntN(8) == 0 { // it has seen a term that the store has forgotten
		g.token++
		p.request.Token = g.token
	}
	g.note(p, "read", p.read())
	g.settle()
	s := p.read() // kvstore looks at the line only when the record stands still
	g.note(p, fmt.Sprintf("read, with %d ahead, outranked %v", s.Ahead, s.Outranked), s)
}

func (g *game) swap(p *player) {
	version := len(g.versions) - 1
	if g.rng.IntN(3) == 0 {
		version = g.rng.IntN(len(g.versions))
	}
	token := g.record.Token
	if g.record.Nonce != p.Nonce {
		g.token++
		token = g.token
	}
	g.note(p, fmt.Sprintf("swap v%d for %d", version, token), p.swap(g.versions[version], token))
}

func (g *game) release(p *player) {
	for _, holder := range g.players {
		if holder.Nonce == g.record.Nonce && g.rng.IntN(4) > 0 {
			p = holder
		}
	}
	g.token++
	h := leader.Handover{Token: max(g.record.Token-int64(g.rng.IntN(6)/5), 1), Next: g.token}
	if g.rng.IntN(2) == 0 {
		h.To = g.players[g.rng.IntN(len(g.players))].Nonce
	}
	s := p.release(h)
	for _, next := range g.players {
		if next.Nonce == s.Nonce && s.Version != g.record.Version && s.Seq == next.request.Seq {
			s.Seq = 0 // a store may hand over with or without a lease
		}
	}
	g.note(p, fmt.Sprintf("release %+v", h), s)
}

// note logs a reply, with its version replaced by the order in which that appeared.
func (g *game) note(p *player, what string, s leader.Snapshot) {
	for _, earlier := range g.versions[:len(g.versions)-1] {
		if s.Version == earlier {
			g.Fatalf("version %q came twice after\n%s", earlier, strings.Join(g.log, "\n"))
		}
	}
	if s.Version != g.record.Version {
		g.versions, g.record = append(g.versions, s.Version), s.Record
	}
	if g.record.Seq == 0 {
		s.Seq = 0 // as in the reply to the release
	}
	if s.State == leader.Lost {
		s.ID = "" // Redis keeps the last holder's, to know its own key
	}
	s.Version = fmt.Sprint("v", len(g.versions)-1)
	g.log = append(g.log, fmt.Sprintf("%s %+v: %s -> %+v", p.ID, p.request, what, s.Record))
	if g.rng.IntN(2) == 0 {
		p.request.Token = max(p.request.Token, s.Token)
	}
}
