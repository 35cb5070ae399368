package httpmw_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/tenure/tenure/ginmw"
	"github.com/tenure/tenure/httpmw"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

// A shardedService is a group of nodes in this process that route by a tenant's name.
type shardedService struct {
	testing.TB
	framework string
	shards    int
	app       http.HandlerFunc
	options   []httpmw.Option
	store     *memstore.Store
	nodes     []*shardedNode
}

type shardedNode struct {
	*shard.Group
	url string
}

func newShardedService(tb testing.TB, framework string, shards int, app http.HandlerFunc) *shardedService {
	return &shardedService{TB: tb, framework: framework, shards: shards, app: app, store: memstore.New()}
}

func (s *shardedService) add(id string, opts ...leader.Option) *shardedNode {
	server := httptest.NewUnstartedServer(nil)
	s.Cleanup(server.Close)
	group, err := shard.New(s.store, "tenants", s.shards, append(opts, leader.WithID(id), leader.WithLogger(quiet),
		leader.WithAddress(server.Listener.Addr().String()), leader.WithTTL(time.Minute), leader.WithDrainTimeout(time.Minute))...)
	testenv.Must(s, err)
	app := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		election, _ := leader.Election(r.Context())
		w.Header().Set("Ran", id+" "+election)
		s.app(w, r)
	})
	if s.framework == "ginmw" {
		router := gin.New()
		guard := ginmw.ByKey(group, func(c *gin.Context) string { return c.Param("tenant") + c.PostForm("tenant") }, s.options...)
		router.GET("/status", guard.Status())
		router.GET("/health", guard.Health())
		router.POST("/t/:tenant", guard.Proxy(), gin.WrapH(app))
		router.POST("/form", guard.Proxy(), gin.WrapH(app))
		router.POST("/only/:tenant", guard.Only(), gin.WrapH(app))
		router.POST("/redirect/:tenant", guard.Redirect(), gin.WrapH(app))
		server.Config.Handler = router
	} else {
		mux := http.NewServeMux()
		guard := httpmw.ByKey(group, func(r *http.Request) string {
			if tenant := r.PathValue("tenant"); tenant != "" {
				return tenant
			}
			return r.PostFormValue("tenant")
		}, s.options...)
		mux.Handle("GET /status", guard.Status())
		mux.Handle("GET /health", guard.Health())
		mux.Handle("POST /t/{tenant}", guard.Proxy(app))
		mux.Handle("POST /form", guard.Proxy(app))
		mux.Handle("POST /only/{tenant}", guard.Only(app))
		mux.Handle("POST /redirect/{tenant}", guard.Redirect(app))
		server.Config.Handler = mux
	}
	server.Start()
	testenv.Must(s, group.Start())
	s.Cleanup(func() { _ = group.Stop(context.Background()) })
	s.nodes = append(s.nodes, &shardedNode{group, server.URL})
	return s.nodes[len(s.nodes)-1]
}

// settle waits until every node sees the shards spread evenly over so many owners.
func (s *shardedService) settle(owners int) {
	for _, n := range s.nodes {
		testenv.Eventually(s, "an even spread", func() bool {
			status := n.Status()
			for _, share := range status.Spread {
				if share != s.shards/owners {
					return false
				}
			}
			return status.Unowned == 0 && len(status.Owned) == s.shards/owners
		})
	}
}

// tenantsOf returns keys from different shards of n.
func tenantsOf(n *shardedNode, count int) (keys []string) {
	for i, seen := 0, map[int]bool{}; len(keys) < count && i < 10_000; i++ {
		if key := fmt.Sprint("tenant-", i); n.For(key).IsLeader() && !seen[n.Of(key)] {
			keys, seen[n.Of(key)] = append(keys, key), true
		}
	}
	return keys
}

func forEachFramework(t *testing.T, test func(*cluster)) {
	t.Parallel()
	for _, f := range frameworks {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			test(newCluster(t, f, http1))
		})
	}
}

func TestRequestGoesToItsKeysOwner(t *testing.T) {
	forEachFramework(t, func(c *cluster) {
		s := newShardedService(c, c.name, 8, echo)
		s.options = []httpmw.Option{httpmw.WithExempt(func(r *http.Request) bool { return r.URL.RawQuery == "exempt" })}
		a, b := s.add("a"), s.add("b")
		s.settle(2)
		for _, owner := range s.nodes {
			for _, key := range tenantsOf(owner, 4) {
				for _, got := range []reply{
					c.post(a.url+"/t/"+key, "x"), c.post(b.url+"/t/"+key, "x"), c.post(owner.url+"/only/"+key, "x"),
					c.post(a.url+"/form", "tenant="+key, "Content-Type", "application/x-www-form-urlencoded"),
				} {
					c.want(got, 200, "")
					equal(c, "ran on", got.header.Get("Ran"), owner.ID()+" "+owner.For(key).Name())
				}
			}
		}
		ofA, ofB := tenantsOf(a, 1)[0], tenantsOf(b, 1)[0]
		c.want(c.post(b.url+"/only/"+ofA, "x"), 503, "not_leader")
		equal(c, "Location", c.post(b.url+"/redirect/"+ofA, "x").header.Get("Location"), a.url+"/redirect/"+ofA)
		c.want(c.post(a.url+"/form", ""), 400, "no_key")
		c.want(c.post(a.url+"/form?exempt", ""), 200, "")

		// The header names a shard that b owns, but the key is in one of a's.
		c.want(c.post(b.url+"/t/"+ofA, "x", "Tenure-Forward", "1 1 abc body "+b.For(ofB).Name()), 503, "not_leader")

		c.want(c.get(a.url+"/status"), 200, `"spread":{"a":4,"b":4},"unowned":0}`)
		c.want(c.get(a.url+"/health"), 200, "true")
		testenv.Must(c, a.Stop(c.Context()))
		c.want(c.get(a.url+"/health"), 503, "stopped")
	})
}

func TestShardsShareOneWaitingLimit(t *testing.T) {
	forEachFramework(t, func(c *cluster) {
		s := newShardedService(c, c.name, 8, echo)
		s.options = []httpmw.Option{httpmw.WithMaxWaiting(2), httpmw.WithLogger(quiet)}
		a, b := s.add("a"), s.add("b")
		s.settle(2)
		replies := make(chan reply, 3)
		var drains []func()
		for _, key := range tenantsOf(a, 3) {
			drains = append(drains, c.drain(&node{Elector: a.For(key)}))
			go func() { replies <- c.post(b.url+"/t/"+key, "x") }()
		}
		c.want(<-replies, 503, "no_leader")
		for _, finish := range drains {
			finish()
		}
		c.want(<-replies, 200, "x")
		c.want(<-replies, 200, "x")
	})
}

func TestRequestsAreHeldThroughMoves(t *testing.T) {
	forEachFramework(t, func(c *cluster) {
		var ran sync.Map
		s := newShardedService(c, c.name, 12, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if _, twice := ran.LoadOrStore(string(body), true); twice {
				c.Errorf("request %s ran twice", body)
			}
			_, _ = w.Write(body)
		})
		a, b := s.add("a"), s.add("b")
		var sent atomic.Int64
		var load sync.WaitGroup
		running, stop := context.WithCancel(c.Context())
		defer load.Wait()
		defer stop()
		for _, via := range []*shardedNode{a, a, b, b} {
			load.Go(func() {
				for running.Err() == nil {
					key := fmt.Sprint(sent.Add(1))
					if got := c.post(via.url+"/t/"+key, key); got.code != http.StatusOK || got.body != key {
						c.Errorf("request %s: got %d %s (%v)", key, got.code, strings.TrimSpace(got.body), got.err)
						return
					}
				}
			})
		}
		sendMore := func() {
			goal := sent.Load() + 50
			testenv.Eventually(c, "more requests", func() bool { return sent.Load() > goal })
		}
		for i := range 3 {
			sendMore()
			n := s.add(fmt.Sprint("new-", i))
			s.settle(3)
			sendMore()
			testenv.Must(c, n.Stop(c.Context()))
			s.nodes = s.nodes[:2]
		}
		sendMore()
	})
}

func TestNilKeyFunctionIsRefusedAtOnce(t *testing.T) {
	for name, construct := range map[string]func(){
		"httpmw": func() { httpmw.ByKey(nil, nil) },
		"ginmw":  func() { ginmw.ByKey(nil, nil) },
	} {
		func() {
			defer func() { equal(t, "panic", fmt.Sprint(recover()), name+": the key function is nil") }()
			construct()
		}()
	}
}
