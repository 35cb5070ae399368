package bench

import (
	"flag"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
)

const (
	handovers = 600 // for each system
	polled    = 20  // of them, for one that polls
	kills     = 15
	idle      = 30 * time.Millisecond // before each trial, so that nothing is still spinning
	ping      = "Redis PING"

	loopback, slowLink, killed = "loopback", "1 ms each way", "kill -9"
)

var chosen = flag.String("systems", "", "race only the systems whose names match this regular expression")

// startServer starts a server that, like Redis, does not wait for its disk. A short
// tick lets ZooKeeper expire a session on time.
func startServer(b *testing.B, kind string) (addr string) {
	switch kind {
	case "zookeeper":
		return testenv.StartZooKeeper(b, "forceSync=no", "tickTime=200", "maxSessionTimeout=40000").Addr
	case "etcd":
		addr, peer := testenv.FreeAddr(b), "http://"+testenv.FreeAddr(b)
		testenv.Start(b, exec.Command("etcd", "--data-dir", b.TempDir(), "--unsafe-no-fsync",
			"--listen-client-urls", "http://"+addr, "--advertise-client-urls", "http://"+addr,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer))
		testenv.WaitForPort(b, addr)
		return addr
	}
	return testenv.StartRedis(b).Addr
}

func dial(b *testing.B, addr string, delay time.Duration) string {
	if delay == 0 {
		return addr
	}
	link := testenv.NewLink(b, addr)
	link.SetDelay(delay)
	return link.Addr
}

// A race is three processes of one system on a server of their own.
type race struct {
	system
	*group
	addr   string
	leader *child
	took   []time.Duration
}

func startRaces(b *testing.B, delay time.Duration) (races []*race) {
	for _, s := range systems {
		if !must(regexp.MatchString(*chosen, s.name)) {
			continue
		}
		r := &race{system: s, group: newGroup(b), addr: dial(b, startServer(b, s.server), delay)}
		for range 3 {
			r.start(s.name, r.addr)
		}
		races = append(races, r)
	}
	for _, r := range races {
		r.leader = r.next().from
	}
	time.Sleep(time.Second)
	return races
}

// BenchmarkHandover times from just before a release until another process leads.
// The trials of all systems are shuffled, so that all meet the same noise and the
// same cold caches.
func BenchmarkHandover(b *testing.B) {
	for _, link := range []struct {
		name  string
		delay time.Duration
	}{{loopback, 0}, {slowLink, time.Millisecond}} {
		b.Run(link.name, func(b *testing.B) {
			races, pinger := startRaces(b, link.delay), newGroup(b)
			client := pinger.start(ping, dial(b, startServer(b, "redis"), link.delay))
			var pings []time.Duration
			trials := slices.Repeat([]func(){func() { pings = append(pings, time.Duration(pinger.ask(client, "ping")[0])) }}, handovers)
			for _, r := range races {
				n := handovers
				if r.polls {
					n = polled
				}
				trials = append(trials, slices.Repeat([]func(){r.handOver}, n)...)
			}
			for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(len(trials)) {
				time.Sleep(idle)
				trials[i]()
			}
			report(b, link.name, ping, pings)
			for _, r := range races {
				report(b, link.name, r.name, r.took)
			}
		})
	}
}

func (r *race) handOver() {
	r.leader.order("release")
	elected := r.next()
	r.took = append(r.took, time.Duration(elected.numbers[0]-r.ask(r.leader, "stand")[0]))
	r.leader = elected.from
}

// BenchmarkKill times from kill -9, at a random point between two renewals, until
// another process leads.
func BenchmarkKill(b *testing.B) {
	races := startRaces(b, 0)
	var pastExpiry []time.Duration
	var running sync.WaitGroup
	for _, r := range races {
		running.Go(func() {
			phases := rand.New(rand.NewPCG(1, 2))
			for range kills {
				time.Sleep(interval + time.Duration(phases.Int64N(int64(interval))))
				began := time.Now()
				r.leader.Kill()
				expiry := r.expiry()
				elected := r.next()
				at := time.Unix(0, elected.numbers[0])
				if r.took = append(r.took, at.Sub(began)); !expiry.IsZero() {
					pastExpiry = append(pastExpiry, at.Sub(expiry))
				}
				r.leader = elected.from
				r.start(r.name, r.addr)
			}
		})
	}
	running.Wait()
	for _, r := range races {
		report(b, killed, r.name, r.took)
	}
	report(b, "", "Tenure, beyond one TTL after the last renewal", pastExpiry)
}

// expiry returns when Tenure's last renewal is one TTL old, and zero for the others.
func (r *race) expiry() time.Time {
	if r.name != tenure {
		return time.Time{}
	}
	rdb := redis.NewClient(&redis.Options{Addr: r.addr})
	defer rdb.Close()
	left := must(rdb.PTTL(ctx, "leader:"+election).Result())
	return time.Now().Add(left)
}

// report prints one line of results, and keeps its median for the chart.
func report(b *testing.B, series, name string, took []time.Duration) {
	if len(took) == 0 {
		return // -systems has left it out
	}
	slices.Sort(took)
	ms := func(quantile float64) float64 { return took[int(quantile*float64(len(took)-1))].Seconds() * 1000 }
	medians[point{series, name}] = ms(0.5)
	b.Run(strings.ReplaceAll(name, ",", ""), func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(len(took)), "trials")
		b.ReportMetric(ms(0.5), "p50-ms")
		b.ReportMetric(ms(0.9), "p90-ms")
		b.ReportMetric(ms(1), "max-ms")
	})
}
