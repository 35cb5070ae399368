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
	g := testenv.StartSentinelGroup(t)
	runSuite(t, g.Members[0].Admin, func() (*redisstore.Store, error) { return redisstore.Open(g.URL()) })
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"", withCrashDetection} {
		t.Run(prefix+"fleet", func(t *testing.T) {
			t.Parallel()
			g := testenv.StartSentinelGroup(t)
			f, token := startFleet(t, prefix+g.URL(), prefix+g.URL())
			g.Failover()
			next := ofGroup(g).successor(t, g.Members[0])
			wantOneTerm(t, f, token)
			recovers(t, f, next)
		})
	}
}

// A Sentinel looks up the run ID when it starts, and then every ten seconds.
func TestPrimaryThatRestartsBeforeTheSentinelsAct(t *testing.T) {
	t.Parallel()
	const long = 4 * time.Second
	primary, sentinel := testenv.StartRedis(t), testenv.FreeAddr(t)
	monitor := testenv.StartSentinel(t, sentinel, "sentinel monitor main "+strings.Replace(primary.Addr, ":", " ", 1)+" 1")
	e := elect(t, open(t, "redis+sentinel://"+sentinel+"/main"), "a", leader.WithTTL(long), leader.WithRenewInterval(long/10))
	token := testenv.Leads(t, e)
	monitor.Restart()
	rdb, before := redis.NewSentinelClient(&redis.Options{Addr: sentinel}), runID(t, primary)
	testenv.CloseLater(t, rdb)
	testenv.Eventually(t, "the Sentinel to look", func() bool { return rdb.Master(t.Context(), "main").Val()["runid"] == before })
	primary.Restart()
	wantStays(t, e, token)
	wantStays(t, e, token)
}

func TestSentinelsThatNeedOnConnect(t *testing.T) {
	t.Parallel()
	primary, sentinel := testenv.StartRedis(t, "--requirepass", "s3cret"), testenv.FreeAddr(t)
	testenv.StartSentinel(t, sentinel, "requirepass s3cret",
		"sentinel monitor main "+strings.Replace(primary.Addr, ":", " ", 1)+" 1", "sentinel auth-pass main s3cret")
	o := &redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel},
		OnConnect: func(ctx context.Context, conn *redis.Conn) error { return conn.Auth(ctx, "s3cret").Err() }}
	testenv.Leads(t, elect(t, storeOn(t, redis.NewFailoverClient(o), redisstore.WithSentinels(o)), "a"))
}

func TestDeadReplicaAndSentinelCostNoLeader(t *testing.T) {
	t.Parallel()
	g := testenv.StartSentinelGroup(t)
	// One address is enough to find the other Sentinels, and to outlive its own.
	f, token := startFleet(t, "redis+sentinel://"+g.Sentinels[0].Addr+"/"+testenv.SentinelName, g.URL())
	g.Members[1].Kill()
	g.Sentinels[0].Pause()
	wantOneTerm(t, f, token)
	g.Sentinels[0].Kill()
	wantOneTerm(t, f, token)

	g.Sentinels[1].Kill()
	late := elect(t, open(t, g.URL()), "late")
	wantError(t, late, "no majority of the Sentinels", "1 of 3", "connection refused")
	testenv.Must(t, late.Stop(t.Context()))
	g.Sentinels[0].Restart()
	recovers(t, f, g.Members[0])
}

func TestEveryClientOfASentinelGroupSharesTheElection(t *testing.T) {
	t.Parallel()
	g := testenv.StartSentinelGroup(t)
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
		ring = append(ring, elect(t, store, id))
		testenv.Follows(t, ring[len(ring)-1], ring[0])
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
