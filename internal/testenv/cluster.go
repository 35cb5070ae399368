package testenv

import (
	"context"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

// A Cluster is three primaries with one replica each. A primary that is silent for
// two seconds is replaced. At first Members[i+3] is the replica of Members[i].
type Cluster struct {
	Members []*Member

	tb       testing.TB
	ids      map[*Member]string
	isolated sync.Map // node IDs
}

// StartCluster starts a Cluster, and waits until all nodes agree on it.
func StartCluster(tb testing.TB) *Cluster {
	tb.Helper()
	Long(tb)
	c, ctx := &Cluster{tb: tb, ids: map[*Member]string{}}, context.Background()
	var buses []string
	for i := range 6 {
		link := NewLink(tb, "")
		bus, err := net.Listen("tcp", FreeAddr(tb))
		Must(tb, err)
		var relays sync.WaitGroup
		tb.Cleanup(func() { // once the node is dead
			_ = bus.Close()
			relays.Wait()
		})
		m := newMember(StartRedis(tb, "--cluster-enabled", "yes", "--cluster-node-timeout", "2000", "--repl-diskless-sync", "no",
			"--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no", "--cluster-announce-ip", "127.0.0.1",
			"--cluster-announce-port", portOf(link.Addr), "--cluster-announce-bus-port", portOf(bus.Addr().String())), link)
		id, err := m.Admin.ClusterMyID(ctx).Result()
		Must(tb, err)
		relays.Go(func() {
			for conn, err := bus.Accept(); err == nil; conn, err = bus.Accept() {
				relays.Go(func() { c.relay(conn, m, id) })
			}
		})
		Must(tb, m.Admin.Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err())
		if i < 3 {
			Must(tb, m.Admin.ClusterAddSlotsRange(ctx, i*16384/3, (i+1)*16384/3-1).Err())
		}
		for j, other := range c.Members {
			Must(tb, m.Admin.Do(ctx, "CLUSTER", "MEET", "127.0.0.1", portOf(other.Link.Addr), buses[j]).Err())
		}
		c.Members, c.ids[m], buses = append(c.Members, m), id, append(buses, portOf(bus.Addr().String()))
	}
	for i, m := range c.Members[3:] {
		Eventually(tb, "a replica to know its primary", func() bool { return m.Admin.ClusterReplicate(ctx, c.ids[c.Members[i]]).Err() == nil })
	}
	c.Settle()
	return c
}

// relay carries one connection of the Cluster bus to m, while neither end is isolated.
func (c *Cluster) relay(from net.Conn, m *Member, id string) {
	defer from.Close()
	port, _ := strconv.Atoi(portOf(m.Addr))
	to, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(port+10000))
	if err != nil {
		return
	}
	defer to.Close()
	head := make([]byte, 80) // every message has its sender's ID in bytes 40 to 79
	if _, err := io.ReadFull(from, head); err != nil {
		return
	}
	pump := func(dst, src net.Conn, data []byte) {
		defer dst.Close()
		for buf := make([]byte, 16<<10); ; {
			_, cut1 := c.isolated.Load(id)
			_, cut2 := c.isolated.Load(string(head[40:]))
			if cut1 || cut2 {
				return
			}
			_, err1 := dst.Write(data)
			n, err2 := src.Read(buf)
			if data = buf[:n]; err1 != nil || err2 != nil {
				return
			}
		}
	}
	var back sync.WaitGroup
	back.Go(func() { pump(from, to, nil) })
	pump(to, from, head)
	back.Wait()
}

// Settle waits until all six nodes are up and know of three replicas in sync.
func (c *Cluster) Settle() {
	c.tb.Helper()
	ctx := context.Background()
	Eventually(c.tb, "the Cluster to settle", func() bool {
		return !slices.ContainsFunc(c.Members, func(m *Member) bool {
			nodes := strings.ReplaceAll(m.Admin.ClusterNodes(ctx).Val(), ",nofailover", "")
			return strings.Count(nodes, "slave ") != 3 || strings.Count(nodes, "master ") != 3 || !m.IsPrimary() && !m.InSync() ||
				!strings.Contains(m.Admin.ClusterInfo(ctx).Val(), "cluster_state:ok")
		})
	})
}

// Addrs returns the addresses that the nodes announce.
func (c *Cluster) Addrs() (addrs []string) {
	for _, m := range c.Members {
		addrs = append(addrs, m.Link.Addr)
	}
	return addrs
}

// URL returns a redis+cluster:// URL that lists two of the nodes.
func (c *Cluster) URL() string { return "redis+cluster://" + strings.Join(c.Addrs()[:2], ",") }

// Primary waits until four nodes name the same owner of key's slot, and returns it.
func (c *Cluster) Primary(key string) (primary *Member) {
	c.tb.Helper()
	ctx := context.Background()
	Eventually(c.tb, "the nodes to agree", func() bool {
		votes := map[string]int{}
		for _, m := range c.Members {
			slot, err := m.Admin.ClusterKeySlot(ctx, key).Result()
			if err != nil {
				continue
			}
			for _, r := range m.Admin.ClusterSlots(ctx).Val() { //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
				if r.Start <= int(slot) && int(slot) <= r.End {
					votes[r.Nodes[0].ID]++
				}
			}
		}
		for _, primary = range c.Members {
			if votes[c.ids[primary]] >= 4 {
				return true
			}
		}
		return false
	})
	return primary
}

// Partner returns the other member of m's shard.
func (c *Cluster) Partner(m *Member) *Member { return c.Members[(slices.Index(c.Members, m)+3)%6] }

// Failover sends CLUSTER FAILOVER to a replica, and waits until it is a primary.
// The mode is empty, FORCE or TAKEOVER.
func (c *Cluster) Failover(replica *Member, mode string) {
	c.tb.Helper()
	args := []any{"CLUSTER", "FAILOVER"}
	if mode != "" {
		args = append(args, mode)
	}
	Must(c.tb, replica.Admin.Do(context.Background(), args...).Err())
	Eventually(c.tb, "the replica's promotion", replica.IsPrimary)
}

// SetNodeTimeout sets cluster-node-timeout on the nodes that run. That is also how long
// an isolated primary goes on taking writes.
func (c *Cluster) SetNodeTimeout(ms int) {
	c.tb.Helper()
	for _, m := range c.Members {
		select {
		case <-m.exited:
		default:
			Must(c.tb, m.Admin.ConfigSet(context.Background(), "cluster-node-timeout", strconv.Itoa(ms)).Err())
		}
	}
}

// Migrate moves key's slot to another primary, one key at a time. It calls between
// after each step but the last.
func (c *Cluster) Migrate(key string, to *Member, between func()) {
	c.tb.Helper()
	from, ctx := c.Primary(key), context.Background()
	slot := int(from.Admin.ClusterKeySlot(ctx, key).Val())
	Must(c.tb, to.Admin.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", c.ids[from]).Err())
	Must(c.tb, from.Admin.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", c.ids[to]).Err())
	for between(); ; between() {
		keys, err := from.Admin.ClusterGetKeysInSlot(ctx, slot, 1).Result()
		if Must(c.tb, err); len(keys) == 0 {
			break
		}
		Must(c.tb, from.Admin.Do(ctx, "MIGRATE", "127.0.0.1", portOf(to.Addr), keys[0], 0, Patience.Milliseconds()).Err())
	}
	for _, m := range []*Member{to, from} {
		Must(c.tb, m.Admin.Do(ctx, "CLUSTER", "SETSLOT", slot, "NODE", c.ids[to]).Err())
	}
}

// Isolate cuts a primary off from the other nodes and from all clients but those
// of an Island, until heal is called.
func (c *Cluster) Isolate(m *Member) (heal func()) {
	c.isolated.Store(c.ids[m], true)
	m.Link.Blackhole()
	return func() {
		c.isolated.Delete(c.ids[m])
		m.Link.Reset()
		m.Link.Heal()
	}
}

// Island returns a new way to the Cluster.
func (c *Cluster) Island() *Island { return newIsland(c.tb, c.Members, nil) }

// Client returns a new client with default options.
func (c *Cluster) Client() *redis.ClusterClient {
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()})
	CloseLater(c.tb, rdb)
	return rdb
}
