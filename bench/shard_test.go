package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/tenure/tenure/internal/testenv"
)

const (
	usualShards = 256
	shardTTL    = 5 * time.Second // the default
)

// joinAndLeave has one more node connect and join, and then leave again.
func (g *shardGroup) joinAndLeave(extra *child) (join, leave rebalance) {
	join = g.settle(g.enter(extra))
	time.Sleep(rand.N(100 * time.Millisecond)) // anywhere between two of Kafka's heartbeats
	leave = g.settle(g.exit(extra))
	time.Sleep(rand.N(100 * time.Millisecond))
	return join, leave
}

// BenchmarkShardMoves goes from three nodes to four and back, by turns on Redis and with
// Kafka's group protocol.
func BenchmarkShardMoves(b *testing.B) {
	const rounds = 21
	addr := testenv.FreeAddr(b)
	port := must(strconv.Atoi(addr[len("127.0.0.1:"):]))
	broker := must(kfake.NewCluster(kfake.Ports(port), kfake.SeedTopics(usualShards, "tenants")))
	b.Cleanup(broker.Close)
	races := []struct {
		name, url     string
		group         *shardGroup
		extra         *child
		joins, leaves []rebalance
	}{{name: "Tenure", url: testenv.StartRedis(b).URL()}, {name: "Kafka", url: "kafka://" + addr}}
	for i := range races {
		r := &races[i]
		r.group = newShardGroup(b, r.url, usualShards, 3)
		r.extra = r.group.spawn(r.url)
	}
	for _, r := range races {
		r.group.settle(time.Now())
	}
	for i := range rounds * len(races) {
		r := &races[i%len(races)]
		join, leave := r.group.joinAndLeave(r.extra)
		r.joins, r.leaves = append(r.joins, join), append(r.leaves, leave)
	}
	for _, r := range races {
		b.Run(r.name, func(b *testing.B) {
			reportRebalances(b, "join", r.joins)
			reportRebalances(b, "leave", r.leaves)
		})
	}
}

// BenchmarkShardFailure times from the loss of one node in four until the rest own every shard.
func BenchmarkShardFailure(b *testing.B) {
	for _, fault := range []string{"crash", "partition"} {
		b.Run(fault, func(b *testing.B) {
			server := testenv.StartRedis(b)
			g := newShardGroup(b, server.URL(), usualShards, 3)
			var slowest time.Duration
			moves := 0
			for range 3 {
				link := testenv.NewLink(b, server.Addr)
				victim := g.spawn("redis://" + link.Addr)
				g.settle(g.enter(victim))
				time.Sleep(rand.N(shardTTL / 3))
				g.forget(victim)
				began := time.Now()
				if fault == "crash" {
					victim.Kill()
				} else {
					link.Blackhole()
				}
				r := g.settle(began)
				victim.Kill()
				slowest, moves = max(slowest, r.settled), max(moves, len(r.gaps))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(slowest.Seconds()/shardTTL.Seconds(), "max-TTLs")
			b.ReportMetric(float64(moves), "moves")
		})
	}
}

// BenchmarkShardRollingRestart replaces five nodes, each once the last has got its share.
func BenchmarkShardRollingRestart(b *testing.B) {
	g := newShardGroup(b, testenv.StartRedis(b).URL(), usualShards, 5)
	g.settle(time.Now())
	moves := 0
	for _, old := range slices.Clone(g.members) {
		g.exit(old)
		moves += len(g.settle(g.enter(g.spawn(g.url))).gaps)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(moves), "moves")
}

// shardStores start a server, and give a count of the requests that it has served. PostgreSQL
// counts transactions, each of which is a batch of requests, and does so up to a second late.
var shardStores = map[string]func(*testing.B) (url string, requests func() int){
	"Redis": func(b *testing.B) (string, func() int) {
		server := testenv.StartRedis(b)
		rdb := server.Client()
		return server.URL(), func() int { return sumOf(`cmdstat_eval.*?:calls=(\d+)`, must(rdb.Info(ctx, "commandstats").Result())) }
	},
	"PostgreSQL": func(b *testing.B) (string, func() int) {
		url := testenv.StartPostgres(b, "fsync=on").URL()
		conn := must(pgx.Connect(ctx, url))
		b.Cleanup(func() { check(conn.Close(ctx)) })
		return url, func() (n int) {
			check(conn.QueryRow(ctx, "SELECT sum(xact_commit) FROM pg_stat_database").Scan(&n))
			return n
		}
	},
	"ZooKeeper": func(b *testing.B) (string, func() int) {
		server := testenv.StartZooKeeper(b)
		return server.URL(), func() int { return sumOf(`Received: (\d+)`, server.Ask("srvr")) }
	},
	"Kubernetes": func(b *testing.B) (string, func() int) {
		server := testenv.StartKubernetes(b)
		return server.Namespace(b).URL(), func() int {
			resp := must(server.Admin.Get(server.URL() + "/metrics"))
			defer resp.Body.Close()
			return sumOf(`(?m)^apiserver_request_total\{.*resource="leases".*\} (\d+)$`, string(must(io.ReadAll(resp.Body))))
		}
	},
}

// sumOf adds up the numbers that pattern captures in text.
func sumOf(pattern, text string) (sum int) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		sum += must(strconv.Atoi(match[1]))
	}
	return sum
}

// BenchmarkShardScale measures groups at rest, and then as one more node joins and leaves.
func BenchmarkShardScale(b *testing.B) {
	for _, c := range []struct {
		store         string
		shards, nodes int
	}{
		{"Redis", 256, 3}, {"Redis", 256, 20}, {"Redis", 256, 50}, {"Redis", 4096, 3},
		{"PostgreSQL", 256, 3}, {"PostgreSQL", 256, 20}, {"PostgreSQL", 4096, 3},
		{"ZooKeeper", 256, 3}, {"Kubernetes", 32, 3},
	} {
		b.Run(fmt.Sprintf("%s/%d_shards/%d_nodes", c.store, c.shards, c.nodes), func(b *testing.B) {
			url, requests := shardStores[c.store](b)
			g := newShardGroup(b, url, c.shards, c.nodes)
			g.settle(time.Now())
			time.Sleep(time.Second)

			cpuBefore, _ := g.usage()
			before, began := requests(), time.Now()
			time.Sleep(shardTTL)
			after, took := requests(), time.Since(began)
			cpu, memory := g.usage()
			b.ReportMetric(float64(after-before)/took.Seconds(), "requests/s")
			b.ReportMetric(100*(cpu-cpuBefore).Seconds()/took.Seconds()/float64(c.nodes), "node-CPU-%")
			b.ReportMetric(float64(memory)/1e6, "node-MB")
			b.ReportMetric(float64(len(g.settle(began).gaps)), "rest-moves")

			var joins, leaves []rebalance
			for extra := g.spawn(url); len(joins) < 3; {
				join, leave := g.joinAndLeave(extra)
				joins, leaves = append(joins, join), append(leaves, leave)
			}
			reportRebalances(b, "join", joins)
			reportRebalances(b, "leave", leaves)
		})
	}
}
