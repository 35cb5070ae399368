//go:build soak

package soak

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
	"github.com/tenure/tenure/leader/zkstore"
)

const (
	withCrashDetection = "crash+"
	key                = "leader:" + fleet.Election

	lost, lostInTheDark = "data deleted", "data deleted while the leader is cut off"
	restarted           = "server restarted empty"
	primaryKilled       = "primary killed"
	stranded            = "leader cut off together with the primary"
)

// openers open a node's store, by the scheme of its URL. A topology in a file of
// its own adds itself to them and to topologies in an init function.
var openers = map[string]func(url string) (leader.Store, error){
	"zk": func(url string) (leader.Store, error) { return zkstore.Open(url) },
}

func open(url string) (leader.Store, error) {
	scheme, _, _ := strings.Cut(url, ":")
	if opener, ok := openers[scheme]; ok {
		return opener(url)
	}
	switch rdb, sentinels := testenv.IslandClient(url); {
	case sentinels != nil:
		return redisstore.New(rdb, redisstore.WithSentinels(sentinels))
	case rdb != nil:
		return redisstore.New(rdb)
	case strings.HasPrefix(url, withCrashDetection):
		return redisstore.Open(url[len(withCrashDetection):], redisstore.WithCrashDetection())
	}
	return redisstore.Open(url)
}

var topologies = map[string]func(*testing.T) topology{
	"Redis":                func(t *testing.T) topology { return single(t, "") },
	"Redis-CrashDetection": func(t *testing.T) topology { return single(t, withCrashDetection) },
	"Sentinel":             sentinel,
	"Cluster":              cluster,
	"ZooKeeper":            zooKeeper,
	"Ensemble":             ensemble,
}

// linkedSeats makes seats with links of their own to the servers at addrs.
func linkedSeats(t *testing.T, url func(addrs ...string) string, addrs ...string) func() *seat {
	return func() *seat {
		s, via := &seat{}, []string{}
		for _, addr := range addrs {
			link := testenv.NewLink(t, addr)
			s.links, via = append(s.links, link), append(via, link.Addr)
		}
		s.url = url(via...)
		return s
	}
}

func islandSeats(newIsland func() *testenv.Island) func() *seat {
	return func() *seat {
		s := &seat{island: newIsland()}
		s.url = s.island.URL
		for _, link := range s.island.Links {
			s.links = append(s.links, link)
		}
		return s
	}
}

// inTheDark has a fault strike while the leader is cut off, so that it cannot restore its term.
func inTheDark(strike func()) fault {
	return func(s *seat) func() {
		heal := tamper((*testenv.Link).Blackhole)(s)
		strike()
		return heal
	}
}

// withLoss adds the faults that delete the store's data.
func withLoss(lose func(), faults map[string]fault) map[string]fault {
	faults[lost] = func(*seat) func() { lose(); return nil }
	faults[lostInTheDark] = inTheDark(lose)
	return faults
}

func single(t *testing.T, prefix string) topology {
	server := testenv.StartRedis(t)
	rdb := server.Client()
	return topology{
		linkedSeats(t, func(addrs ...string) string { return prefix + "redis://" + addrs[0] }, server.Addr),
		withLoss(func() { testenv.Must(t, rdb.FlushAll(t.Context()).Err()) }, map[string]fault{
			restarted: func(*seat) func() { server.Restart(); return nil },
		}),
	}
}

// replicated returns the faults that Sentinel and Cluster share. Each lasts until
// another server is the primary.
func replicated(t *testing.T, primary func() *testenv.Member, isolate func(*testenv.Member) func(), settle func()) map[string]fault {
	replaced := func(old *testenv.Member) {
		testenv.Eventually(t, "a new primary", func() bool { time.Sleep(50 * time.Millisecond); return primary() != old })
	}
	return withLoss(func() { testenv.Must(t, primary().Admin.FlushAll(t.Context()).Err()) }, map[string]fault{
		primaryKilled: func(*seat) func() {
			old := primary()
			old.Kill()
			replaced(old)
			return func() { old.Restart(); settle() }
		},
		stranded: func(s *seat) func() {
			old := primary()
			rejoin, heal := s.island.Strand(old), isolate(old)
			for _, other := range s.others {
				other.island.Links[old.Link.Addr].Blackhole()
			}
			replaced(old)
			return func() {
				for _, other := range s.others {
					other.island.Links[old.Link.Addr].Heal()
				}
				rejoin()
				heal()
				settle()
			}
		},
	})
}

func sentinel(t *testing.T) topology {
	g := testenv.StartSentinelGroup(t)
	settle := func() {
		testenv.Eventually(t, "the replicas to follow", func() bool {
			time.Sleep(50 * time.Millisecond)
			primary := g.Primary()
			return primary.IsPrimary() && strings.Count(primary.Admin.Info(t.Context(), "replication").Val(), "state=online") == 2
		})
	}
	faults := replicated(t, g.Primary, g.Isolate, settle)
	faults["manual failover"] = func(*seat) func() {
		old := g.Primary()
		g.Failover()
		testenv.Eventually(t, "a new primary", func() bool { return g.Primary() != old })
		return settle
	}
	return topology{islandSeats(g.Island), faults}
}

func cluster(t *testing.T) topology {
	c := testenv.StartCluster(t)
	primary := func() *testenv.Member { return c.Primary(key) }
	faults := replicated(t, primary, c.Isolate, c.Settle)
	faults["manual failover"] = func(*seat) func() { c.Failover(c.Partner(primary()), "TAKEOVER"); return c.Settle }
	faults["slot migrated"] = func(*seat) func() {
		from := primary()
		to := c.Members[slices.IndexFunc(c.Members, func(m *testenv.Member) bool { return m != from && m.IsPrimary() })]
		c.Migrate(key, to, func() { time.Sleep(ttl / 20) })
		return c.Settle
	}
	return topology{islandSeats(c.Island), faults}
}

func deleteZnodes(t *testing.T, addrs ...string) func() {
	return func() {
		conn := testenv.ZooKeeperClient(t, addrs...)
		defer conn.Close()
		testenv.Must(t, testenv.DeleteZnodes(conn, "/tenure"))
	}
}

func zooKeeper(t *testing.T) topology {
	z := testenv.StartZooKeeper(t, "forceSync=no", "tickTime=200")
	return topology{
		linkedSeats(t, testenv.ZooKeeperURL, z.Addr),
		withLoss(deleteZnodes(t, z.Addr), map[string]fault{
			restarted: func(*seat) func() { z.Wipe(); z.Restart(); return nil },
		}),
	}
}

func ensemble(t *testing.T) topology {
	e := testenv.StartEnsemble(t, "forceSync=no", "tickTime=400")
	serving := func() {
		for _, z := range e.Servers {
			z.WaitServing()
		}
	}
	return topology{
		linkedSeats(t, testenv.ZooKeeperURL, e.Addrs()...),
		withLoss(deleteZnodes(t, e.Addrs()...), map[string]fault{
			primaryKilled: func(*seat) func() {
				z := e.InMode("leader")
				z.Kill()
				return func() { z.Launch(); serving() }
			},
			stranded: func(s *seat) func() {
				z := e.InMode("leader")
				e.Isolate(z)
				for i, link := range s.links {
					if e.Servers[i] != z {
						link.Blackhole()
					}
				}
				time.Sleep(3 * time.Second) // until the others give it up
				return func() { e.Heal(); everyLink(s, (*testenv.Link).Heal); serving() }
			},
		}),
	}
}
