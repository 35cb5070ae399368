package kube

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kubestore"
)

const (
	election = "billing"
	ttl      = 3 * time.Second
)

// A cluster is one test's namespace, whose nodes must never lead at once.
type cluster struct {
	*testenv.Namespace
	t       *testing.T
	working atomic.Int32
}

// work is what each node does while it leads. It takes a while to stop.
func (c *cluster) work(ctx context.Context, id string, windDown time.Duration) {
	if c.working.Add(1) > 1 {
		c.t.Errorf("%s began to lead while another node was working", id)
	}
	<-ctx.Done()
	time.Sleep(windDown)
	c.working.Add(-1)
}

func (c *cluster) config(addr string) *rest.Config {
	return &rest.Config{Host: "https://" + addr, BearerToken: c.Token, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAFile: c.Server.CAFile}}
}

// newStore is what docs/kubernetes.md shows for those who have a rest.Config.
func newStore(config *rest.Config, namespace string) (*kubestore.Store, error) {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return kubestore.New(client, config.Host, namespace)
}

func (c *cluster) tenure(id, addr string, opts ...leader.Option) *leader.Elector {
	store, err := newStore(c.config(addr), c.Name)
	testenv.Must(c.t, err)
	testenv.CloseLater(c.t, store)
	e := testenv.StartElector(c.t, store, election, append([]leader.Option{leader.WithID(id), leader.WithTTL(ttl)}, opts...)...)
	go func() {
		_ = e.WhileLeader(c.t.Context(), func(ctx context.Context) error { // ends with the test
			c.work(ctx, id, 0)
			return nil
		})
	}()
	return e
}

// A classic is a node that runs client-go.
type classic struct {
	leading atomic.Bool
	stop    func()
}

// settings are those of a classic node that matter to the tests.
type settings struct {
	duration time.Duration // of its Lease; it gives up after two thirds of that without a renewal
	windDown time.Duration // of its work, which client-go does not wait for
	release  bool
}

func (c *cluster) clientGo(id string, s settings) *classic {
	leases, err := coordination.NewForConfig(c.config(c.Server.Addr))
	testenv.Must(c.t, err)
	n := &classic{}
	n.stop = runClientGo(c.t.Context(), leaderelection.LeaderElectionConfig{
		Lock:          leaseLock(leases, c.Name, id),
		LeaseDuration: s.duration, RenewDeadline: s.duration * 2 / 3, RetryPeriod: 200 * time.Millisecond,
		ReleaseOnCancel: s.release,
	}, func(ctx context.Context) {
		n.leading.Store(true)
		c.work(ctx, id, s.windDown)
		n.leading.Store(false)
	})
	c.t.Cleanup(n.stop)
	return n
}

func leaseLock(leases coordination.LeasesGetter, namespace, id string) *resourcelock.LeaseLock {
	return &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: election},
		Client:     leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: id},
	}
}

// runClientGo stands for one term, in which it calls lead.
func runClientGo(ctx context.Context, config leaderelection.LeaderElectionConfig, lead func(context.Context)) (stop func()) {
	config.Callbacks = leaderelection.LeaderCallbacks{OnStartedLeading: lead, OnStoppedLeading: func() {}}
	ctx, cancel := context.WithCancel(logr.NewContext(ctx, logr.Discard()))
	var running sync.WaitGroup
	running.Go(func() { leaderelection.RunOrDie(ctx, config) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (c *cluster) leads(n *classic) {
	c.t.Helper()
	testenv.Eventually(c.t, "client-go to lead", n.leading.Load)
}

// follows waits until e names the classic node, which has no token.
func (c *cluster) follows(e *leader.Elector, id string) {
	c.t.Helper()
	testenv.Eventually(c.t, e.ID()+" to follow "+id, func() bool {
		info, _ := e.Leader()
		return info == leader.Info{ID: id}
	})
}

func TestSharingALease(t *testing.T) {
	k := testenv.StartKubernetes(t)
	for name, test := range map[string]func(*cluster){
		"RollingUpdateAndBack":       rollingUpdateAndBack,
		"ClientGoCrashes":            clientGoCrashes,
		"TenureIsCutOff":             tenureIsCutOff,
		"SharedConnectionGoesSilent": sharedConnectionGoesSilent,
		"DeletedUnderClientGo":       deletedUnderClientGo,
		"ReleaseCostsOnlyOurTTL":     releaseCostsOnlyOurTTL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(&cluster{Namespace: k.Namespace(t), t: t})
		})
	}
}

func rollingUpdateAndBack(c *cluster) {
	// A release that cannot list the line within a sixth of the TTL frees the Lease for client-go.
	const ttl = 5 * time.Second
	polite := settings{duration: ttl, windDown: time.Second, release: true}
	old := c.clientGo("a", polite)
	c.leads(old)
	a, b := c.tenure("a", c.Server.Addr, leader.WithTTL(ttl)), c.tenure("b", c.Server.Addr, leader.WithTTL(ttl))
	c.follows(b, "a")
	time.Sleep(polite.duration + time.Second) // neither may take a Lease that is being renewed
	if !old.leading.Load() {
		c.t.Fatal("client-go has lost its Lease")
	}

	old.stop() // it releases a second before its work ends
	testenv.Eventually(c.t, "Tenure to lead", func() bool { return a.IsLeader() || b.IsLeader() })
	first, second := a, b
	if b.IsLeader() {
		first, second = b, a
	}
	token := testenv.Follows(c.t, second, first)

	// It has the leader's ID, as a StatefulSet's pod would.
	back := c.clientGo(first.ID(), polite)
	time.Sleep(ttl + 2*time.Second)
	testenv.Must(c.t, first.Stop(c.t.Context()))
	if next := testenv.Leads(c.t, second); next <= token {
		c.t.Errorf("token %d after %d", next, token)
	}
	testenv.Must(c.t, second.Stop(c.t.Context()))
	c.leads(back)
	// The annotations still tell of Tenure's last term.
	c.follows(c.tenure("c", c.Server.Addr), first.ID())
}

func clientGoCrashes(c *cluster) {
	// Its work goes on for most of its Lease, as when it cannot reach the server.
	old := c.clientGo("old", settings{duration: 3 * ttl, windDown: 2 * ttl})
	c.leads(old)
	e := c.tenure("new", c.Server.Addr)
	c.follows(e, "old")
	old.stop()
	testenv.Leads(c.t, e)
}

func tenureIsCutOff(c *cluster) {
	link := testenv.NewLink(c.t, c.Server.Addr)
	defer link.Heal()
	e := c.tenure("new", link.Addr)
	token := testenv.Leads(c.t, e)
	// Its own Lease is shorter than ours, and it must go by ours.
	old := c.clientGo("old", settings{duration: 2 * time.Second, release: true})
	time.Sleep(time.Second)
	link.Blackhole()
	c.leads(old)
	link.Heal()
	c.follows(e, "old")
	old.stop()
	if next := testenv.Leads(c.t, e); next <= token {
		c.t.Errorf("token %d after %d", next, token)
	}
}

// A client-go leader that finds our placeholder leads on until its renew deadline.
func deletedUnderClientGo(c *cluster) {
	old := c.clientGo("old", settings{duration: 3 * ttl, windDown: 2 * ttl})
	c.leads(old)
	e := c.tenure("new", c.Server.Addr)
	c.follows(e, "old")
	old.stop() // or it might restore the Lease first
	c.Server.Call(c.t, http.MethodDelete, c.Leases()+"/"+election, "", nil)
	testenv.Leads(c.t, e)
}

func releaseCostsOnlyOurTTL(c *cluster) {
	old := c.clientGo("old", settings{duration: 10 * testenv.Patience, release: true})
	c.leads(old)
	e := c.tenure("new", c.Server.Addr)
	c.follows(e, "old")
	old.stop()
	testenv.Leads(c.t, e)
}

// client-go gives all clients with the same TLS settings one connection.
func sharedConnectionGoesSilent(c *cluster) {
	dying := testenv.NewLink(c.t, c.Server.Addr)
	front := testenv.NewLink(c.t, dying.Addr)
	leases, err := coordination.NewForConfig(c.config(front.Addr))
	testenv.Must(c.t, err)
	own, err := leases.Leases(c.Name).Watch(c.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=own", ResourceVersion: "0"})
	testenv.Must(c.t, err)
	defer own.Stop()
	e := c.tenure("new", front.Addr)
	testenv.Leads(c.t, e)

	front.SetTarget(c.Server.Addr)
	dying.Blackhole()
	began := time.Now()
	time.Sleep(2 * ttl)
	testenv.Leads(c.t, e)
	if took := time.Since(began); took > 20*time.Second {
		c.t.Errorf("it led again after %v, when client-go's own pings may have found the fault", took)
	}

	dying.Heal()
	c.Apply("apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: own}")
	if event := <-own.ResultChan(); event.Type != "ADDED" {
		c.t.Errorf("the application's own watch was cut: %+v", event)
	}
}
