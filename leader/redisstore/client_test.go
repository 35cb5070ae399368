package redisstore_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

func TestWorksWithTheApplicationsClient(t *testing.T) {
	t.Parallel()
	plain := func(o redis.Options, args ...string) func(*testing.T) redis.Options {
		return func(t *testing.T) redis.Options {
			o.Addr = testenv.StartRedis(t, args...).Addr
			return o
		}
	}
	for what, setUp := range map[string]func(*testing.T) redis.Options{
		"defaults":         plain(redis.Options{}),
		"RESP2":            plain(redis.Options{Protocol: 2}),
		"password and DB":  plain(redis.Options{Password: "s3cret", DB: 9}, "--requirepass", "s3cret"),
		"context timeouts": plain(redis.Options{ContextTimeoutEnabled: true, MaxRetries: -1}),
		"miniredis":        func(t *testing.T) redis.Options { return redis.Options{Addr: miniredis.RunT(t).Addr()} },
		"TLS": func(t *testing.T) redis.Options {
			cert, key, config := testenv.Certificate(t)
			addr := testenv.FreeAddr(t)
			_, port, _ := net.SplitHostPort(addr)
			testenv.StartRedis(t, "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no")
			return redis.Options{Addr: addr, TLSConfig: config}
		},
		"no channels": func(t *testing.T) redis.Options {
			return redis.Options{Addr: withUser(t, "+@all", "-@dangerous", "+info").Addr, Username: "app", Password: "s3cret"}
		},
		"no pubsub commands": func(t *testing.T) redis.Options {
			return redis.Options{Addr: withUser(t, "+@all", "-@pubsub").Addr, Username: "app", Password: "s3cret"}
		},
		// A proxy shows a Cluster as one server, and refuses keys of different slots as this does.
		"one slot": func(t *testing.T) redis.Options {
			server := testenv.StartRedis(t, "--cluster-enabled", "yes")
			testenv.Must(t, server.Client().ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
			rdb := server.Client()
			testenv.Eventually(t, "the slots to be served", func() bool { return rdb.Exists(t.Context(), key).Err() == nil })
			return redis.Options{Addr: server.Addr}
		},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			first := setUp(t)
			second := first
			storeA, rdb := wrap(t, &first)
			storeB, _ := wrap(t, &second)
			a, b := pair(t, storeA, storeB)
			wantHandover(t, a, b)
			if got := rdb.Get(t.Context(), key).Val(); got != "b" {
				t.Errorf("GET shows %q as the leader, want b", got)
			}
			testenv.Must(t, a.Stop(t.Context()))
			testenv.Must(t, storeA.Close())
			testenv.Must(t, rdb.Ping(t.Context()).Err()) // the client is still the application's
		})
	}
}

func withUser(t *testing.T, rules ...string) *testenv.Redis {
	return testenv.StartRedis(t, append([]string{"--user", "app", "on", ">s3cret", "~*", "resetchannels"}, rules...)...)
}

func TestDeniedInfoNamesTheFix(t *testing.T) {
	t.Parallel()
	server := withUser(t, "+@all", "-@dangerous")
	e := elect(t, open(t, "redis://app:s3cret@"+server.Addr), "a")
	wantError(t, e, "+info")
	testenv.Must(t, server.Client().Do(t.Context(), "ACL", "SETUSER", "app", "+info").Err())
	testenv.Leads(t, e)
}

func TestWrongPasswordIsReportedAndNotShown(t *testing.T) {
	t.Parallel()
	e := elect(t, open(t, "redis://app:hunter2@"+withUser(t, "+@all").Addr), "a")
	wantError(t, e, "WRONGPASS")
	if err := e.Status().Err; strings.Contains(err.Error(), "hunter2") {
		t.Fatal(err)
	}
}

func TestBusyPoolDoesNotStarveRenewals(t *testing.T) {
	t.Parallel()
	store, rdb := wrap(t, &redis.Options{Addr: testenv.StartRedis(t).Addr, PoolSize: 1})
	hog := rdb.Conn()
	testenv.CloseLater(t, hog)
	testenv.Must(t, hog.Ping(t.Context()).Err())
	wantRenewed(t, lead(t, store, "a"))
}

func TestDatabasesAndPrefixesAreSeparateElections(t *testing.T) {
	t.Parallel()
	url := testenv.StartRedis(t).URL()
	for _, e := range []*leader.Elector{
		lead(t, open(t, url), "a"), lead(t, open(t, url+"/1"), "b"), lead(t, open(t, url, redisstore.WithPrefix("")), "c"),
	} {
		wantRenewed(t, e)
	}
}

func TestElectionsShareOneSubscription(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	store, admin := open(t, server.URL()), server.Client()
	electors := electMany(t, store, 50, leader.WithTTL(time.Hour))
	wantChannels := func(n int) {
		testenv.Eventually(t, fmt.Sprint(n, " channels"), func() bool { return len(admin.PubSubChannels(t.Context(), "*").Val()) == n })
	}
	wantChannels(100)
	clients := admin.ClientList(t.Context()).Val()
	if all, subscribed := strings.Count(clients, "\n"), strings.Count(clients, "flags=P"); subscribed != 1 || all > 16 {
		t.Fatalf("%d connections, %d of them subscribed", all, subscribed)
	}
	testenv.Must(t, admin.ClientKillByFilter(t.Context(), "TYPE", "pubsub").Err())
	wantChannels(100)
	stopAll(electors[:25])
	wantChannels(50)
	stopAll(electors[25:])
	wantChannels(0)
}

func TestClosedStoreRefuses(t *testing.T) {
	t.Parallel()
	store := open(t, "redis://"+miniredis.RunT(t).Addr())
	running := elect(t, store, "a", leader.WithTTL(time.Second))
	testenv.Must(t, store.Close())
	testenv.Must(t, store.Close())
	wantError(t, running, "closed")
	late, err := leader.New(store, name)
	testenv.Must(t, err)
	if err := late.Start(); err == nil || !strings.Contains(err.Error(), "closed") {
		t.Fatalf("Start on a closed store: %v", err)
	}
	testenv.Must(t, late.Stop(context.Background()))
}

func TestCloseEndsRequestsToASilentServer(t *testing.T) {
	t.Parallel()
	link := testenv.NewLink(t, testenv.StartRedis(t).Addr)
	defer link.Reset()
	store, rdb := wrap(t, &redis.Options{Addr: link.Addr, ReadTimeout: time.Hour})
	e := elect(t, store, "a", leader.WithTTL(time.Hour))
	testenv.Eventually(t, "a place in line", func() bool { return rdb.ZCard(t.Context(), lineKey).Val() == 1 })
	link.Blackhole()
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	_ = e.Stop(expired) // it sends a request to leave the line
	time.Sleep(100 * time.Millisecond)
	testenv.Must(t, store.Close())
	testenv.Must(t, e.Stop(t.Context()))
	wantError(t, e, "closed")
}

func TestReleaseFollowsAnEndpointThatHasMoved(t *testing.T) {
	t.Parallel()
	old, promoted := testenv.StartRedis(t), testenv.StartRedis(t)
	var endpoint atomic.Pointer[string]
	endpoint.Store(&old.Addr)
	store, _ := wrap(t, &redis.Options{Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, *endpoint.Load())
	}})
	a := lead(t, open(t, old.URL()), "a")
	b := elect(t, store, "b", leader.WithTTL(time.Hour)) // no renewal finds the new primary first
	testenv.Follows(t, b, a)
	wantHandover(t, a, b)

	endpoint.Store(&promoted.Addr)
	replicate(t, old, promoted.Addr)
	// If the release is the first to meet the old primary, go-redis sends it twice. Then b
	// cannot know that it has handed nothing over, and must leave the placeholder.
	err := b.Stop(t.Context())
	state := promoted.Client().HGet(t.Context(), stateKey, "state").Val()
	released := state == "free" && err == nil
	reported := state == "lost" && err != nil && strings.Contains(err.Error(), "lost its record")
	if !released && !reported {
		t.Errorf("the record on the new primary is %q, and Stop returned %v", state, err)
	}
}

func TestServerThatHidesItsIdentityNeedsConsent(t *testing.T) {
	t.Parallel()
	url := testenv.StartRedis(t, "--rename-command", "INFO", "").URL()
	wantError(t, elect(t, open(t, url), "strict"), "WithUnidentifiedServer")
	a, b := pair(t, open(t, url, redisstore.WithUnidentifiedServer()), open(t, url, redisstore.WithUnidentifiedServer()))
	wantHandover(t, a, b)
}
