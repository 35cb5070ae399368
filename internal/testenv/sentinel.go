package testenv

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Member is a data server of a Sentinel group or a Cluster. It announces the
// address of Link, so clients, replicas and Sentinels all reach it through that.
type Member struct {
	*Redis
	Link  *Link
	Admin *redis.Client // goes around Link
}

func newMember(r *Redis, link *Link) *Member {
	link.SetTarget(r.Addr)
	return &Member{Redis: r, Link: link, Admin: adminClient(r)}
}

// adminClient fails at once if the server is dead, and waits for one that is slow.
func adminClient(r *Redis) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: r.Addr, MaxRetries: -1, DialerRetries: 1, ReadTimeout: Patience / 2})
	CloseLater(r.tb, rdb)
	return rdb
}

// IsPrimary reports whether the server runs and takes itself for a primary.
func (m *Member) IsPrimary() bool { return m.replicates("role:master") }

// InSync reports whether the server is a replica that is connected to its primary.
func (m *Member) InSync() bool { return m.replicates("master_link_status:up") }

func (m *Member) replicates(line string) bool {
	return strings.Contains(m.Admin.Info(context.Background(), "replication").Val(), line)
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// SentinelName is the name under which a SentinelGroup monitors its primary.
const SentinelName = "mymaster"

// A SentinelGroup is one primary, two replicas and three Sentinels. A primary that
// is silent for two seconds is replaced. Members[0] is the first primary.
type SentinelGroup struct {
	Members   []*Member
	Sentinels []*Redis

	tb     testing.TB
	admins []*redis.Client
}

// StartSentinelGroup starts a group, and waits until it could fail over.
func StartSentinelGroup(tb testing.TB) *SentinelGroup {
	tb.Helper()
	g := &SentinelGroup{tb: tb}
	var known []string
	for i := range 3 {
		link := NewLink(tb, "")
		args := []string{"--replica-announce-port", portOf(link.Addr), "--repl-diskless-sync", "no"}
		if i > 0 {
			args = append(args, "--replicaof", "127.0.0.1", portOf(g.Members[0].Link.Addr))
			known = append(known, "sentinel known-replica "+SentinelName+" 127.0.0.1 "+portOf(link.Addr))
		}
		g.Members = append(g.Members, newMember(StartRedis(tb, args...), link))
	}
	Eventually(tb, "the replicas to connect", func() bool { return g.Members[1].InSync() && g.Members[2].InSync() })

	// Telling them of one another saves the seconds that discovery takes.
	addrs := []string{FreeAddr(tb), FreeAddr(tb), FreeAddr(tb)}
	for i, addr := range addrs {
		lines := append([]string{
			fmt.Sprintf("sentinel myid %040d", i),
			"sentinel monitor " + SentinelName + " 127.0.0.1 " + portOf(g.Members[0].Link.Addr) + " 2",
			"sentinel down-after-milliseconds " + SentinelName + " 2000",
			"sentinel failover-timeout " + SentinelName + " 4000",
		}, known...)
		for j, other := range addrs {
			if j != i {
				lines = append(lines, fmt.Sprintf("sentinel known-sentinel %s 127.0.0.1 %s %040d", SentinelName, portOf(other), j))
			}
		}
		g.Sentinels = append(g.Sentinels, StartSentinel(tb, addr, lines...))
		g.admins = append(g.admins, adminClient(g.Sentinels[i]))
		// A Sentinel that stalls for two seconds would do nothing for thirty. Redis 6 has no such setting.
		g.admins[i].Do(context.Background(), "SENTINEL", "DEBUG", "TILT-TRIGGER", Patience.Milliseconds())
	}
	Eventually(tb, "the Sentinels to reach the replicas", func() bool {
		for _, rdb := range g.admins {
			replicas := fmt.Sprint(rdb.Do(context.Background(), "SENTINEL", "REPLICAS", SentinelName).Val())
			if strings.Count(replicas, "master-link-status:ok") != 2 {
				return false
			}
		}
		return true
	})
	return g
}

// StartSentinel starts one Sentinel at addr, with these lines of configuration. It
// keeps what it has learned when it restarts.
func StartSentinel(tb testing.TB, addr string, lines ...string) *Redis {
	tb.Helper()
	dir := tb.TempDir()
	file := filepath.Join(dir, "sentinel.conf")
	lines = append([]string{"bind 127.0.0.1", "port " + portOf(addr), fmt.Sprintf("dir %q", dir)}, lines...)
	Must(tb, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	r := &Redis{Addr: addr, tb: tb, args: []string{file, "--sentinel"}}
	r.Restart()
	return r
}

// SetDownAfter sets for how long a server must be silent before the Sentinels replace it.
func (g *SentinelGroup) SetDownAfter(ms int) {
	g.tb.Helper()
	for _, rdb := range g.admins {
		Must(g.tb, rdb.Do(context.Background(), "SENTINEL", "SET", SentinelName, "down-after-milliseconds", ms).Err())
	}
}

// Addrs returns the Sentinels' addresses.
func (g *SentinelGroup) Addrs() []string {
	return []string{g.Sentinels[0].Addr, g.Sentinels[1].Addr, g.Sentinels[2].Addr}
}

// URL returns the group's redis+sentinel:// URL.
func (g *SentinelGroup) URL() string {
	return "redis+sentinel://" + strings.Join(g.Addrs(), ",") + "/" + SentinelName
}

// Options returns options for a failover client.
func (g *SentinelGroup) Options() *redis.FailoverOptions {
	return &redis.FailoverOptions{MasterName: SentinelName, SentinelAddrs: g.Addrs()}
}

// Primary waits until two Sentinels name the same member, and returns it.
func (g *SentinelGroup) Primary() (primary *Member) {
	g.tb.Helper()
	Eventually(g.tb, "the Sentinels to agree", func() bool {
		votes := map[string]int{}
		for _, rdb := range g.admins {
			addr, _ := rdb.Do(context.Background(), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", SentinelName).StringSlice()
			votes[strings.Join(addr, ":")]++
		}
		for _, primary = range g.Members {
			if votes[primary.Link.Addr] >= 2 {
				return true
			}
		}
		return false
	})
	return primary
}

// Failover sends SENTINEL FAILOVER to one Sentinel until that names a new primary:
// another Sentinel may undo a promotion that it has not yet heard of. The old
// primary goes on taking writes for about ten seconds.
func (g *SentinelGroup) Failover() {
	g.tb.Helper()
	rdb, old, ctx := g.admins[1], g.Primary().Link.Addr, context.Background()
	Eventually(g.tb, "a failover", func() bool {
		addr, err := rdb.Do(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", SentinelName).StringSlice()
		if err == nil && strings.Join(addr, ":") != old {
			return true
		}
		rdb.Do(ctx, "SENTINEL", "FAILOVER", SentinelName) // refused while one is under way
		time.Sleep(20 * time.Millisecond)
		return false
	})
}

// Isolate cuts a primary off from its replicas, the Sentinels and all clients but
// those of an Island, until heal is called.
func (g *SentinelGroup) Isolate(m *Member) (heal func()) {
	m.Link.Blackhole()
	return func() {
		m.Link.Reset()
		m.Link.Heal()
	}
}

// Island returns a new way to the group.
func (g *SentinelGroup) Island() *Island { return newIsland(g.tb, g.Members, g.Sentinels) }

// An Island is the network of clients that can be stranded with one server. They
// have links of their own to all servers, which Isolate does not touch.
type Island struct {
	// URL stands for the servers as seen from the island. IslandClient opens it,
	// also in another process.
	URL string
	// Links are the island's links, by the announced address that each replaces.
	Links map[string]*Link
}

const islandScheme = "island:"

type islandRoutes struct {
	Sentinels, Members []string
	Via                map[string]string
}

func newIsland(tb testing.TB, members []*Member, sentinels []*Redis) *Island {
	island, routes := &Island{Links: map[string]*Link{}}, islandRoutes{Via: map[string]string{}}
	add := func(list *[]string, announced, target string) {
		link := NewLink(tb, target)
		island.Links[announced], routes.Via[announced], *list = link, link.Addr, append(*list, announced)
	}
	for _, m := range members {
		add(&routes.Members, m.Link.Addr, m.Addr)
	}
	for _, s := range sentinels {
		add(&routes.Sentinels, s.Addr, s.Addr)
	}
	text, err := json.Marshal(routes)
	Must(tb, err)
	island.URL = islandScheme + string(text)
	return island
}

// Strand leaves the island's clients with m alone, until heal is called.
func (i *Island) Strand(m *Member) (heal func()) {
	for announced, link := range i.Links {
		if announced != m.Link.Addr {
			link.Blackhole()
		}
	}
	return func() {
		for _, link := range i.Links {
			link.Heal()
		}
	}
}

// IslandClient returns a client for an Island's URL, with its options if it is a
// failover client. For any other URL it returns nil.
func IslandClient(url string) (redis.UniversalClient, *redis.FailoverOptions) {
	var routes islandRoutes
	if text, ok := strings.CutPrefix(url, islandScheme); !ok || json.Unmarshal([]byte(text), &routes) != nil {
		return nil, nil
	}
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, cmp.Or(routes.Via[addr], addr))
	}
	if routes.Sentinels == nil {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: routes.Members, Dialer: dial}), nil
	}
	o := &redis.FailoverOptions{MasterName: SentinelName, SentinelAddrs: routes.Sentinels, Dialer: dial}
	return redis.NewFailoverClient(o), o
}
