package redisstore_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

func TestSuiteOnSentinel(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	runSuite(t, g.Members[0].Admin, func() (*redisstore.Store, error) { return redisstore.Open(g.URL()) })
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	for what, opts := range map[string][]redisstore.Option{"plain": nil, "crash detection": {redisstore.WithCrashDetection()}} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			g := startGroup(t)
			a, b := pair(t, open(t, g.URL(), opts...), open(t, g.URL(), opts...))
			g.Failover()
			settlesOn(t, ofGroup(g).successor(t, g.Members[0]).Admin, 2)
			wantTermGoesOn(t, a, b)
		})
	}
}

// monitor starts a lone Sentinel, which knows the primary as "main".
func monitor(t *testing.T, primary string, lines ...string) *testenv.Redis {
	return testenv.StartSentinel(t, testenv.FreeAddr(t), append([]string{"sentinel monitor main " + strings.Replace(primary, ":", " ", 1) + " 1"}, lines...)...)
}

// A Sentinel looks up the run ID when it starts, and then every ten seconds, which is after the lease has ended.
func TestPrimaryThatRestartsBeforeTheSentinelsAct(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	sentinel := monitor(t, primary.Addr)
	e := lead(t, open(t, "redis+sentinel://"+sentinel.Addr+"/main"), "a")
	sentinel.Restart()
	rdb, before := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr}), runID(t, primary)
	testenv.CloseLater(t, rdb)
	testenv.Eventually(t, "the Sentinel to look", func() bool { return rdb.Master(t.Context(), "main").Val()["runid"] == before })
	primary.Restart()
	wantRenewed(t, e)
}

func TestSentinelsThatNeedOnConnect(t *testing.T) {
	t.Parallel()
	sentinel := monitor(t, testenv.StartRedis(t, "--requirepass", "s3cret").Addr, "requirepass s3cret", "sentinel auth-pass main s3cret")
	o := &redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr},
		OnConnect: func(ctx context.Context, conn *redis.Conn) error { return conn.Auth(ctx, "s3cret").Err() }}
	lead(t, storeOn(t, redis.NewFailoverClient(o), redisstore.WithSentinels(o)), "a")
}

func TestDeadReplicaAndSentinelCostNoLeader(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	// One address is enough to find the other Sentinels, and to outlive its own.
	a, b := pair(t, open(t, "redis+sentinel://"+g.Sentinels[0].Addr+"/"+testenv.SentinelName), open(t, g.URL()))
	g.Members[1].Kill()
	g.Sentinels[0].Pause()
	wantRenewed(t, a)
	g.Sentinels[0].Kill()
	wantTermGoesOn(t, a, b)

	g.Sentinels[1].Kill()
	late := elect(t, open(t, g.URL()), "late")
	wantError(t, late, "no majority of the Sentinels", "1 of 3", "connection refused")
	testenv.Must(t, late.Stop(t.Context()))
	restarted := time.Now()
	g.Sentinels[0].Restart()
	testenv.Eventually(t, "the node with one address to be back", func() bool {
		s := a.Status()
		return s.Err == nil && s.Renewed.After(restarted)
	})
}

func TestEveryClientOfASentinelGroupSharesTheElection(t *testing.T) {
	t.Parallel()
	g := startGroup(t)
	options := func(change func(*redis.FailoverOptions)) *redis.FailoverOptions {
		o := g.Options()
		o.DB = 2
		change(o)
		return o
	}
	plain := options(func(*redis.FailoverOptions) {})
	replicas := options(func(o *redis.FailoverOptions) { o.ReplicaOnly, o.Protocol = true, 2 })
	random := options(func(o *redis.FailoverOptions) { o.RouteRandomly = true })
	type wrapped struct{ *redis.Client }
	handRound(t, map[string]leader.Store{
		"URL":            open(t, strings.ToUpper(g.URL()[:14])+g.URL()[14:]+"/2/"),
		"failover":       storeOn(t, wrapped{redis.NewFailoverClient(plain)}, redisstore.WithSentinels(plain)),
		"replicas only":  storeOn(t, redis.NewFailoverClient(replicas), redisstore.WithSentinels(replicas)),
		"route randomly": storeOn(t, redis.NewFailoverClusterClient(random), redisstore.WithSentinels(random)),
		"no voters":      open(t, g.Members[0].URL()+"/2"),
	})
	wantListing(t, open(t, g.URL()))
	wantValues(t, open(t, g.URL()))
}

// handRound fails unless the term goes once round the stores by handovers alone.
func handRound(t *testing.T, stores map[string]leader.Store) {
	t.Helper()
	var ring []*leader.Elector
	for id, store := range stores {
		if ring == nil {
			ring = append(ring, lead(t, store, id))
		} else {
			ring = append(ring, follow(t, store, id, ring[0]))
		}
	}
	for i, e := range ring {
		wantHandover(t, e, ring[(i+1)%len(ring)])
	}
}

// tlsArgs moves a server at addr to TLS.
func tlsArgs(t *testing.T, addr string) []string {
	cert, key, _ := testenv.Certificate(t)
	_, port, _ := net.SplitHostPort(addr)
	return []string{"--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert, "--tls-auth-clients", "no"}
}

func TestSentinelWithPasswordsAndTLS(t *testing.T) {
	t.Parallel()
	primary, sentinel := testenv.FreeAddr(t), testenv.FreeAddr(t)
	testenv.StartRedis(t, append(tlsArgs(t, primary), "--requirepass", "d@ta")...)
	testenv.StartSentinel(t, testenv.FreeAddr(t), strings.ReplaceAll(strings.Join(tlsArgs(t, sentinel), " "), "--", "\n"),
		"tls-replication yes", "requirepass s3cret",
		"user app on >other -@all +@connection +sentinel|myid +sentinel|master +sentinel|sentinels +sentinel|get-master-addr-by-name",
		"sentinel monitor main "+strings.Replace(primary, ":", " ", 1)+" 1", "sentinel auth-pass main d@ta")
	url := "rediss+sentinel://:d%40ta@" + sentinel
	for rest, want := range map[string]string{
		"/main?sentinel_password=s3cret":                   "certificate",
		"/main?skip_verify=true":                           "sentinel_password",
		"/other?skip_verify=true&sentinel_password=s3cret": `no primary named "other"`,
	} {
		wantError(t, elect(t, open(t, url+rest), "misled"), want)
	}
	url += "/main?skip_verify=true&sentinel_password="
	handRound(t, map[string]leader.Store{"a": open(t, url+"s3cret"), "b": open(t, url+"other&sentinel_username=app")})
}
