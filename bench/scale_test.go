package bench

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/control"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

// The numbers with which the program in ./shards answers.
const leads, ended, memory, cpu = 0, 1, 2, 3

// A crowd is nodes that stand in the same many elections. The first leads them all.
type crowd struct {
	*group
	server    *testenv.Redis
	rdb       *redis.Client
	nodes     []*child
	elections int64
}

func startCrowd(b *testing.B, program string, nodes int, elections, stoppers int64) *crowd {
	c := &crowd{group: newGroup(b), server: testenv.StartRedis(b), elections: elections}
	c.rdb = c.server.Client()
	for range nodes {
		c.nodes = append(c.nodes, c.run(exec.Command(program, c.server.Addr, fmt.Sprint(elections), fmt.Sprint(stoppers))))
		c.awaitLeader(c.nodes[0])
	}
	time.Sleep(4 * time.Second) // the others take their places in line
	return c
}

func (c *crowd) awaitLeader(node *child) {
	testenv.Eventually(c.b, "a node to lead everywhere", func() bool {
		time.Sleep(time.Duration(c.elections) * time.Microsecond)
		return c.ask(node, "count")[leads] == c.elections
	})
}

func (c *crowd) redisCPU() time.Duration {
	info := c.rdb.InfoMap(ctx, "cpu")
	return must(time.ParseDuration(info.Item("CPU", "used_cpu_sys") + "s" + info.Item("CPU", "used_cpu_user") + "s"))
}

// totalCPU is that of Redis and all nodes.
func (c *crowd) totalCPU() time.Duration {
	total := c.redisCPU()
	for _, node := range c.nodes {
		total += time.Duration(c.ask(node, "count")[cpu])
	}
	return total
}

// countCalls returns how often Redis has run the commands whose names begin with prefix.
func countCalls(rdb *redis.Client, prefix string) (calls float64) {
	pattern := regexp.MustCompile(`cmdstat_` + prefix + `.*:calls=(\d+)`)
	for _, stat := range pattern.FindAllStringSubmatch(must(rdb.Info(ctx, "commandstats").Result()), -1) {
		calls += must(strconv.ParseFloat(stat[1], 64))
	}
	return calls
}

// watch reports what happens in two TTLs.
func (c *crowd) watch() {
	const seconds = 20
	check(c.rdb.ConfigResetStat(ctx).Err())
	before, redisBefore := c.ask(c.nodes[0], "count"), c.redisCPU()
	time.Sleep(seconds * time.Second)
	scripts := countCalls(c.rdb, "eval")
	redisCPU, after := (c.redisCPU() - redisBefore).Seconds(), c.ask(c.nodes[0], "count")
	c.b.ReportMetric(0, "ns/op")
	c.b.ReportMetric(float64(after[ended]), "terms-lost")
	c.b.ReportMetric(scripts/seconds/float64(len(c.nodes)), "requests/s/node")
	c.b.ReportMetric(100*time.Duration(after[cpu]-before[cpu]).Seconds()/seconds, "leader-CPU-%")
	c.b.ReportMetric(100*redisCPU/seconds, "Redis-CPU-%")
	if c.elections > 1 { // otherwise Redis's own upkeep is most of its time
		c.b.ReportMetric(1e6*redisCPU/scripts, "Redis-µs/request")
	}
}

// BenchmarkAtRest compares the load that three nodes put on Redis with that of the last release.
func BenchmarkAtRest(b *testing.B) {
	current, released := testenv.Build(b, "./shards"), testenv.BuildReleased(b, "./shards")
	for _, n := range []int64{1, 5000} {
		b.Run(fmt.Sprint(n, "/current"), func(b *testing.B) { startCrowd(b, current, 3, n, 1).watch() })
		b.Run(fmt.Sprint(n, "/released"), func(b *testing.B) { startCrowd(b, released, 3, n, 1).watch() })
	}
}

// BenchmarkElections has one node lead many elections, with another in line for
// all of them. Then it lists them, and stops the leader.
func BenchmarkElections(b *testing.B) {
	program := testenv.Build(b, "./shards")
	for _, size := range []struct{ n, atOnce int64 }{{1000, 1000}, {10000, 1000}, {10000, 10000}} {
		b.Run(fmt.Sprintf("%d/stopping_%d_at_once", size.n, size.atOnce), func(b *testing.B) {
			c := startCrowd(b, program, 2, size.n, size.atOnce)
			first, second := c.nodes[0], c.nodes[1]
			c.watch()
			clients := must(c.rdb.ClientList(ctx).Result())
			connections := func(node *child) int { return strings.Count(clients, fmt.Sprintf("name=node%d ", node.Pid())) }
			b.ReportMetric(float64(max(connections(first), connections(second))), "connections")

			store := must(redisstore.Open(c.server.URL()))
			began := time.Now()
			testenv.CloseLater(b, store)
			if n := len(must(store.Elections(ctx))); int64(n) != size.n {
				b.Fatalf("%d elections are listed", n)
			}
			b.ReportMetric(time.Since(began).Seconds(), "list-s")

			cpuBefore := c.totalCPU()
			began = time.Now()
			last := c.ask(first, "stop")
			c.awaitLeader(second)
			b.ReportMetric(time.Since(began).Seconds(), "handover-s")
			b.ReportMetric((c.totalCPU() - cpuBefore).Seconds(), "handover-CPU-s")
			b.ReportMetric(float64(max(last[memory], c.ask(second, "count")[memory]))/1e6, "peak-MB")
		})
	}
}

// BenchmarkOverload has nodes ask for more renewals and polls than Redis can serve.
func BenchmarkOverload(b *testing.B) {
	program := testenv.Build(b, "./shards")
	for _, size := range []struct {
		nodes     int
		elections int64
	}{{4, 25000}, {2, 50000}} {
		b.Run(fmt.Sprintf("%d_elections_on_%d_nodes", size.elections, size.nodes), func(b *testing.B) {
			startCrowd(b, program, size.nodes, size.elections, 1).watch()
		})
	}
}

// BenchmarkCandidates counts what Redis is asked for one handover. Each candidate
// has a store of its own, and a TTL so long that nobody polls the election meanwhile.
func BenchmarkCandidates(b *testing.B) {
	for _, n := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			server := testenv.StartRedis(b)
			join := func(ttl time.Duration) *leader.Elector {
				store := must(redisstore.Open(server.URL()))
				testenv.CloseLater(b, store)
				return testenv.StartElector(b, store, election, leader.WithTTL(ttl), quiet)
			}
			first := join(time.Second)
			testenv.Leads(b, first)
			line := make([]*leader.Elector, n)
			for i := range line {
				line[i] = join(time.Hour)
				testenv.Follows(b, line[i], first)
			}
			testenv.Must(b, first.Stop(ctx))
			time.Sleep(time.Second)

			const rounds = 50
			rdb := server.Client()
			check(rdb.ConfigResetStat(ctx).Err())
			var took time.Duration
			started := time.Now()
			for i := range rounds {
				changes, next := line[(i+1)%n].Watch(b.Context()), line[(i+1)%n]
				time.Sleep(2 * idle)
				began, resigned := time.Now(), make(chan error)
				go func() { resigned <- line[i%n].Resign(ctx) }()
				for !next.IsLeader() {
					<-changes
				}
				took += time.Since(began)
				testenv.Must(b, <-resigned)
			}
			requests := countCalls(rdb, "time") // only the script for elections asks the time
			cordonPolls := float64(n) * float64(time.Since(started)) / float64(control.PollInterval(time.Hour))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(requests/rounds, "requests/handover")
			b.ReportMetric((countCalls(rdb, "eval")-requests-cordonPolls)/rounds, "history-requests/handover")
			b.ReportMetric(took.Seconds()*1000/rounds, "mean-ms")
		})
	}
}
