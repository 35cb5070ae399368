package zkstore_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/fleet"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// A recipe is nodes that run the classic recipe: all watch the leader's znode, and
// race to create it once it is gone.
type recipe struct {
	tb      testing.TB
	path    string
	elected chan winner
	leading *zk.Conn
}

type winner struct {
	*zk.Conn
	at time.Time
}

func newRecipe(tb testing.TB, addr string, size int) *recipe {
	r := &recipe{tb: tb, path: "/" + rand.Text(), elected: make(chan winner, 1)}
	for range size {
		go r.campaign(testenv.ZooKeeperClient(tb, addr))
	}
	r.leading = (<-r.elected).Conn
	return r
}

func (r *recipe) campaign(conn *zk.Conn) {
	for {
		_, err := conn.Create(r.path, []byte("10.0.0.7:8080"), zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
		if err == nil {
			r.elected <- winner{conn, time.Now()}
			return
		}
		if !errors.Is(err, zk.ErrNodeExists) || !r.follow(conn) {
			return
		}
	}
}

// follow waits until there is no leader, and reports whether the test goes on.
func (r *recipe) follow(conn *zk.Conn) bool {
	if _, _, gone, err := conn.GetW(r.path); err == nil {
		<-gone
	}
	return r.tb.Context().Err() == nil
}

func (r *recipe) handOver() time.Duration {
	old, start := r.leading, time.Now()
	testenv.Must(r.tb, old.Delete(r.path, -1))
	next := <-r.elected
	r.leading = next.Conn
	go func() {
		if r.follow(old) {
			r.campaign(old)
		}
	}()
	return next.at.Sub(start)
}

func medianMillis(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

// BenchmarkHandover takes turns with the classic recipe on one default server.
func BenchmarkHandover(b *testing.B) {
	server := testenv.StartZooKeeper(b)
	admin := server.Client()
	for _, c := range []struct {
		nodes int
		delay time.Duration // each way
	}{{3, 0}, {3, time.Millisecond}, {3, 50 * time.Millisecond}, {50, 0}} {
		b.Run(fmt.Sprintf("nodes=%d/delay=%v", c.nodes, c.delay), func(b *testing.B) {
			addr := server.Addr
			if c.delay > 0 {
				link := testenv.NewLink(b, addr)
				link.SetDelay(c.delay)
				addr = link.Addr
			}
			newStore := func() leader.Store { return open(b, testenv.ZooKeeperURL(addr)) }
			ring := newRing(b, admin, newStore, rand.Text(), c.nodes, 5*time.Second)
			recipe := newRecipe(b, addr, c.nodes)
			var ours, classic []time.Duration
			settle := 40*time.Millisecond + 10*c.delay // for the last handover's bystanders
			for b.Loop() {
				time.Sleep(settle)
				ours = append(ours, ring.handOver())
				time.Sleep(settle)
				classic = append(classic, recipe.handOver())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(medianMillis(ours), "tenure-ms")
			b.ReportMetric(medianMillis(classic), "classic-ms")
			b.ReportMetric(medianMillis(ours)/medianMillis(classic), "ratio")
		})
	}
}

// BenchmarkFailover kills a leader whose TTL is 1 s, on a default server.
func BenchmarkFailover(b *testing.B) {
	server, f := testenv.StartZooKeeper(b), fleet.New(b)
	f.Start(server.URL(), time.Second)
	var times []time.Duration
	for b.Loop() {
		old, term := f.Leader()
		f.Start(server.URL(), time.Second).Follows(term.Token)
		time.Sleep(time.Duration(len(times)%10) * time.Second / 30) // each phase of the renewals
		start := time.Now()
		old.Kill()
		_, next := f.LeaderAfter(term.Token)
		times = append(times, next.First.Sub(start))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMillis(times), "median-ms")
	b.ReportMetric(slices.Max(times).Seconds()*1000, "max-ms")
}

// BenchmarkElections lists 10,000 elections, over loopback and over a link with a
// round trip of 10 ms.
func BenchmarkElections(b *testing.B) {
	const elections = 10000
	server := testenv.StartZooKeeper(b, noSync)
	createElections(b, server.Client(), "/tenure", elections)
	link := testenv.NewLink(b, server.Addr)
	link.SetDelay(5 * time.Millisecond)
	for name, addr := range map[string]string{"loopback": server.Addr, "10ms": link.Addr} {
		b.Run(name, func(b *testing.B) {
			store := open(b, testenv.ZooKeeperURL(addr))
			for b.Loop() {
				if all, err := store.Elections(b.Context()); len(all) != elections {
					b.Fatalf("listed %d elections: %v", len(all), err)
				}
			}
		})
	}
}
