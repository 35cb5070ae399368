package bench

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
)

// A shardGroup is processes of ./shardnode that share some shards.
type shardGroup struct {
	*group
	program, url string
	members      []*child
	departed     []*child
	owners       []*child    // by shard
	lostAt       []time.Time // when each shard last lost its owner
}

// A rebalance is what followed one change of the members.
type rebalance struct {
	settled time.Duration   // until the last move
	gaps    []time.Duration // for which each moved shard had no owner
}

func newShardGroup(b *testing.B, url string, shards, nodes int) *shardGroup {
	g := &shardGroup{group: newGroup(b), url: url, owners: make([]*child, shards), lostAt: make([]time.Time, shards)}
	g.program = filepath.Join(b.TempDir(), "shardnode")
	testenv.Must(b, exec.Command("go", "build", "-o", g.program, "./shardnode").Run())
	for range nodes {
		g.enter(g.spawn(url))
	}
	return g
}

// spawn starts a process that has yet to join.
func (g *shardGroup) spawn(url string) *child {
	c := g.run(exec.Command(g.program, url, fmt.Sprint(len(g.owners))))
	g.ask(c, "usage")
	return c
}

// enter makes c connect and join, and returns when it began to.
func (g *shardGroup) enter(c *child) time.Time {
	g.members = append(g.members, c)
	return time.Unix(0, g.ask(c, "join")[0])
}

// exit makes c leave, and returns when it began to.
func (g *shardGroup) exit(c *child) time.Time {
	g.forget(c)
	g.departed = append(g.departed, c)
	return time.Unix(0, g.ask(c, "leave")[0])
}

// forget is for a member that will tell no more.
func (g *shardGroup) forget(c *child) {
	g.members = slices.DeleteFunc(g.members, func(m *child) bool { return m == c })
}

// settle waits until the members own all shards, in shares within one, and nothing has
// moved for a while. The times come from the nodes, so asking seldom loses nothing.
func (g *shardGroup) settle(began time.Time) (r rebalance) {
	testenv.Eventually(g.b, "even shares", func() bool {
		time.Sleep(200 * time.Millisecond)
		events := g.events()
		for _, e := range events {
			if e.gained {
				g.owners[e.shard] = e.node
				r.settled = e.at.Sub(began)
				r.gaps = append(r.gaps, e.at.Sub(g.lostAt[e.shard]))
			} else if g.owners[e.shard] == e.node {
				g.owners[e.shard], g.lostAt[e.shard] = nil, e.at
			}
		}
		return len(events) == 0 && g.even()
	})
	g.departed = nil
	return r
}

type shardEvent struct {
	node   *child
	shard  int64
	gained bool
	at     time.Time
}

func (g *shardGroup) events() (events []shardEvent) {
	// A shard is lost before it is gained, so a second round finds the loss of every gain in the first.
	for found := -1; found != len(events); {
		found = len(events)
		for _, c := range slices.Concat(g.departed, g.members) {
			for n := range slices.Chunk(g.ask(c, "events"), 3) {
				events = append(events, shardEvent{c, n[0], n[1] == 1, time.Unix(0, n[2])})
			}
		}
		if found != len(events) {
			time.Sleep(50 * time.Millisecond) // so that asking does not hold up a rebalance
		}
	}
	slices.SortFunc(events, func(a, b shardEvent) int { return a.at.Compare(b.at) })
	return events
}

func (g *shardGroup) even() bool {
	shares, total := map[*child]int{}, 0
	for _, c := range g.owners {
		shares[c]++
	}
	least := len(g.owners) / len(g.members)
	for _, c := range g.members {
		if total += shares[c]; shares[c] < least || shares[c] > least+1 {
			return false
		}
	}
	return total == len(g.owners)
}

// usage returns the members' summed CPU time, and the highest of their peaks of memory.
func (g *shardGroup) usage() (cpu time.Duration, memory int64) {
	for _, c := range g.members {
		n := g.ask(c, "usage")
		cpu, memory = cpu+time.Duration(n[0]), max(memory, n[1])
	}
	return cpu, memory
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// reportRebalances prints the medians of some rebalances, and the most moves in any.
func reportRebalances(b *testing.B, what string, all []rebalance) {
	var settled, gaps []time.Duration
	moves := 0
	for _, r := range all {
		settled, gaps, moves = append(settled, r.settled), append(gaps, r.gaps...), max(moves, len(r.gaps))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(settled).Seconds()*1000, what+"-ms")
	b.ReportMetric(median(gaps).Seconds()*1000, what+"-unowned-ms")
	b.ReportMetric(float64(moves), what+"-moves")
}
