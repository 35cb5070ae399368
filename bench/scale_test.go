package bench

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

// BenchmarkElections has one node lead many elections for a minute, with another
// in line for all of them, and then stops it.
func BenchmarkElections(b *testing.B) {
	const leads, ended, memory, cpu = 0, 1, 2, 3
	program := filepath.Join(b.TempDir(), "shards")
	check(exec.Command("go", "build", "-o", program, "./shards").Run())
	for _, c := range []struct{ n, atOnce int64 }{{1000, 1000}, {10000, 1000}, {10000, 10000}} {
		n, atOnce := c.n, fmt.Sprint(c.atOnce)
		b.Run(fmt.Sprintf("%d/stopping_%s_at_once", n, atOnce), func(b *testing.B) {
			server, g := testenv.StartRedis(b), newGroup(b)
			leadsAll := func(c *child) {
				testenv.Eventually(b, "a node to lead everywhere", func() bool {
					time.Sleep(10 * time.Millisecond)
					return g.ask(c, "count")[leads] == n
				})
			}
			first := g.run(exec.Command(program, server.Addr, fmt.Sprint(n), atOnce))
			leadsAll(first)
			second := g.run(exec.Command(program, server.Addr, fmt.Sprint(n), atOnce))
			before := g.ask(first, "count")
			time.Sleep(time.Minute)
			after, clients := g.ask(first, "count"), must(server.Client().ClientList(ctx).Result())
			connections := func(c *child) int { return strings.Count(clients, fmt.Sprintf("name=node%d ", c.Pid())) }

			began := time.Now()
			last := g.ask(first, "stop")
			leadsAll(second)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(time.Since(began).Seconds(), "handover-s")
			b.ReportMetric(float64(after[ended]), "terms-lost")
			b.ReportMetric(float64(max(connections(first), connections(second))), "connections")
			b.ReportMetric(float64(max(last[memory], g.ask(second, "count")[memory]))/1e6, "peak-MB")
			b.ReportMetric(100*float64(after[cpu]-before[cpu])/float64(time.Minute), "leader-CPU-%")
		})
	}
}

// BenchmarkCandidates counts what Redis is asked for one handover. Each candidate
// has a store of its own, and a TTL so long that nobody polls meanwhile.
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
			var scripts, commands int
			stats := regexp.MustCompile(`cmdstat_(.*):calls=(\d+)`).FindAllStringSubmatch(must(rdb.Info(ctx, "commandstats").Result()), -1)
			for _, stat := range stats {
				if calls := must(strconv.Atoi(stat[2])); strings.HasPrefix(stat[1], "eval") {
					scripts += calls
				} else if stat[1] != "ping" { // mostly the subscriptions' keep-alive
					commands += calls
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(scripts)/rounds, "requests/handover")
			b.ReportMetric(float64(commands)/rounds, "commands/handover")
			b.ReportMetric(took.Seconds()*1000/rounds, "mean-ms")
		})
	}
}
