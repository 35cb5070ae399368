package kube

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kubestore"
)

const (
	restFor = 20 * time.Second      // how long requests at rest are counted
	idle    = 30 * time.Millisecond // before each trial, so that nothing is still spinning
)

// A node is one candidate's connection to the API server.
type node struct {
	*testenv.Namespace
	id       string
	base     http.RoundTripper
	requests atomic.Int64
}

func newNode(ns *testenv.Namespace, id string) *node {
	return &node{Namespace: ns, id: id, base: ns.Client().Transport}
}

func (n *node) RoundTrip(r *http.Request) (*http.Response, error) {
	n.requests.Add(1)
	return n.base.RoundTrip(r)
}

// leases lifts client-go's limit of 5 requests a second, which would slow the tuned one.
func (n *node) leases(b *testing.B) *coordination.CoordinationV1Client {
	leases, err := coordination.NewForConfigAndClient(&rest.Config{Host: n.Server.URL(), QPS: -1}, &http.Client{Transport: n})
	testenv.Must(b, err)
	return leases
}

// A campaign returns when its node leads, or with nil when its context has ended.
type campaign func(context.Context) (release func())

func joinTenure(b *testing.B, n *node) campaign {
	store, err := kubestore.New(&http.Client{Transport: n}, n.Server.URL(), n.Name)
	testenv.Must(b, err)
	testenv.CloseLater(b, store)
	e := testenv.StartElector(b, store, election, leader.WithLogger(slog.New(slog.DiscardHandler)))
	changes := e.Watch(b.Context())
	return func(ctx context.Context) func() {
		for !e.IsLeader() {
			if _, open := <-changes; !open {
				return nil
			}
		}
		return func() { testenv.Must(b, e.Resign(ctx)) }
	}
}

// joinClientGo has the durations of controller-runtime and of Kubernetes' own controllers.
func joinClientGo(retry time.Duration) func(*testing.B, *node) campaign {
	return func(b *testing.B, n *node) campaign {
		lock := leaseLock(n.leases(b), n.Name, n.id)
		return func(ctx context.Context) func() {
			elected := make(chan struct{})
			stop := runClientGo(ctx, leaderelection.LeaderElectionConfig{
				Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: retry, ReleaseOnCancel: true,
			}, func(context.Context) { close(elected) })
			select {
			case <-elected:
				return stop
			case <-ctx.Done():
				stop()
				return nil
			}
		}
	}
}

// A race is three candidates of one system in a namespace of their own.
type race struct {
	name   string
	trials int
	join   func(*testing.B, *node) campaign

	nodes []*node
	terms chan term
	term  term
	took  []time.Duration
}

type term struct {
	began      time.Time
	release    func()
	standAgain func()
}

func (r *race) start(b *testing.B, ns *testenv.Namespace) {
	r.terms = make(chan term, 3)
	var campaigns sync.WaitGroup
	for _, id := range []string{"a", "b", "c"} {
		n := newNode(ns, id)
		r.nodes = append(r.nodes, n)
		campaign := r.join(b, n)
		var stand func()
		stand = func() {
			campaigns.Go(func() {
				if release := campaign(b.Context()); release != nil {
					r.terms <- term{time.Now(), release, stand}
				}
			})
		}
		stand()
	}
	b.Cleanup(campaigns.Wait)
	r.awaitLeader(b)
}

func (r *race) awaitLeader(b *testing.B) {
	select {
	case r.term = <-r.terms:
	case <-time.After(testenv.Patience):
		b.Fatal("nobody leads in ", r.name)
	}
}

func (r *race) handOver(b *testing.B) {
	began, old := time.Now(), r.term
	old.release()
	r.awaitLeader(b)
	r.took = append(r.took, r.term.began.Sub(began))
	old.standAgain()
}

// BenchmarkKubernetes counts each system's requests at rest, and then times from just
// before a release until another candidate leads. The trials of all systems are shuffled.
// The candidates share this process, and each has a connection of its own.
func BenchmarkKubernetes(b *testing.B) {
	server := testenv.StartKubernetes(b)
	races := []*race{
		{name: "Tenure", trials: 100, join: joinTenure},
		{name: "client-go defaults", trials: 20, join: joinClientGo(2 * time.Second)},
		{name: "client-go every 100 ms", trials: 60, join: joinClientGo(100 * time.Millisecond)},
	}
	for _, r := range races {
		r.start(b, server.Namespace(b))
	}
	reportRest(b, races)

	ns := server.Namespace(b)
	leases := newNode(ns, "").leases(b).Leases(ns.Name)
	lease, err := leases.Create(b.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: election}}, metav1.CreateOptions{})
	testenv.Must(b, err)
	var puts []time.Duration
	trials := slices.Repeat([]func(){func() {
		began := metav1.NowMicro()
		lease.Spec.RenewTime = &began
		lease, err = leases.Update(b.Context(), lease, metav1.UpdateOptions{})
		puts = append(puts, time.Since(began.Time))
		testenv.Must(b, err)
	}}, 40)
	for _, r := range races {
		trials = append(trials, slices.Repeat([]func(){func() { r.handOver(b) }}, r.trials)...)
	}
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(len(trials)) {
		time.Sleep(idle)
		// In a real cluster other things change too, and a list must then wait for the server's cache.
		ns.Apply(fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: trial-%d}", i))
		time.Sleep(idle)
		trials[i]()
	}
	reportTimes(b, "one PUT", puts)
	for _, r := range races {
		reportTimes(b, r.name, r.took)
	}
}

func reportRest(b *testing.B, races []*race) {
	for _, r := range races {
		for _, n := range r.nodes {
			n.requests.Store(0)
		}
	}
	time.Sleep(restFor)
	for _, r := range races {
		var sum, most float64
		for _, n := range r.nodes {
			rate := float64(n.requests.Load()) / restFor.Seconds()
			sum, most = sum+rate, max(most, rate)
		}
		b.Run(r.name+" at rest", func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(sum/float64(len(r.nodes)), "requests/s/node")
			b.ReportMetric(most, "requests/s/busiest")
		})
	}
}

func reportTimes(b *testing.B, name string, took []time.Duration) {
	slices.Sort(took)
	b.Run(name, func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(len(took)), "trials")
		for unit, percent := range map[string]int{"min-ms": 0, "p50-ms": 50, "p90-ms": 90, "max-ms": 100} {
			b.ReportMetric(took[percent*(len(took)-1)/100].Seconds()*1000, unit)
		}
	})
}
