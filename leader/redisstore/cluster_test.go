package redisstore_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

func TestSuiteOnCluster(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	runSuite(t, c.Client(), func() (*redisstore.Store, error) { return redisstore.Open(c.URL()) })
}

// Each failover gives the role back to the server that had it before the last.
func TestClusterFailover(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t)
	// The node timeout stays short, because it also sets how soon the nodes hear of a change.
	for _, m := range c.Members {
		testenv.Must(t, m.Admin.ConfigSet(t.Context(), "cluster-replica-no-failover", "yes").Err())
	}
	f, _ := startFleet(t, c.URL(), withCrashDetection+c.URL(), ttl)
	for _, mode := range []string{"", "FORCE", "TAKEOVER"} {
		next := c.Partner(c.Primary(key))
		c.Failover(next, mode)
		recovers(t, f, next)
		c.Settle()
	}
}

func TestSlotMigration(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	a, b := pair(t, open(t, c.URL()), open(t, c.URL()))
	home := c.Primary(key)
	away := c.Members[(slices.Index(c.Members, home)+1)%3]
	c.Migrate(key, away, func() {})
	settlesOn(t, away.Admin, 2)
	wantTermGoesOn(t, a, b)
	stopAll([]*leader.Elector{a, b})

	// The way back outlasts the lease, with TRYAGAIN and then ASK as the only answers.
	f, _ := startFleet(t, c.URL(), c.URL(), ttl)
	c.Migrate(key, home, func() {
		time.Sleep(ttl / 2)
		testenv.Eventually(t, "the old owner to have a key, or to answer ASK", func() bool {
			return len(away.Admin.Keys(t.Context(), "*"+key+"*").Val()) > 0 ||
				strings.Contains(away.Admin.Info(t.Context(), "errorstats").Val(), "errorstat_ASK")
		})
	})
	recovers(t, f, home)
}

func TestDeadMinorityOfNodesCostsNoLeader(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	// The only address that the leader was given is about to die.
	a, b := pair(t, open(t, "redis+cluster://"+c.Members[3].Link.Addr), open(t, c.URL()))
	c.Members[3].Kill()
	c.Members[4].Pause()
	wantTermGoesOn(t, a, b)
}

func TestEveryClientOfAClusterSharesTheElection(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	stores := map[string]leader.Store{
		"URL":            open(t, " Redis+Cluster://"+strings.Join(c.Addrs(), ", ")+"/"),
		"defaults":       storeOn(t, c.Client()),
		"read only":      storeOn(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()[3:], ReadOnly: true, Protocol: 2})),
		"route randomly": storeOn(t, redis.NewUniversalClient(&redis.UniversalOptions{Addrs: c.Addrs(), RouteRandomly: true})),
	}
	handRound(t, stores)

	wantError(t, elect(t, open(t, c.Partner(c.Primary(key)).URL()), "misled"), "use redis+cluster://")
	wantListing(t, open(t, c.URL()))
	wantValues(t, open(t, c.URL()))

	// One store serves elections on all three primaries.
	for _, e := range electMany(t, stores["URL"], 20, leader.WithTTL(ttl)) {
		testenv.Leads(t, e)
	}
	for _, m := range c.Members[:3] {
		if len(m.Admin.Keys(t.Context(), "{leader:shärd-*}:state").Val()) == 0 {
			t.Errorf("%s has none of the elections", m.Addr)
		}
	}
}

func TestClusterWithACLAndTLS(t *testing.T) {
	t.Parallel()
	addr, ctx := testenv.FreeAddr(t), t.Context()
	rules := append([]string{"--user", "app", "on", ">s3cret"}, documentedRules(t)...)
	admin := testenv.StartRedis(t, slices.Concat(tlsArgs(t, addr), rules, []string{"--cluster-enabled", "yes", "--tls-cluster", "yes"})...).Client()
	testenv.Must(t, admin.ClusterAddSlotsRange(ctx, 0, 16383).Err())
	url := "rediss+cluster://app:s3cret@" + addr + "?skip_verify=true"
	a := elect(t, open(t, url), "a")
	wantError(t, a, "+cluster|nodes")
	testenv.Must(t, admin.Do(ctx, "ACL", "SETUSER", "app", "+cluster|nodes", "+cluster|slots").Err())
	wantError(t, a, "scripts may not call CLUSTER MYID")
	testenv.Must(t, admin.Do(ctx, "ACL", "SETUSER", "app", "+cluster|myid").Err())
	a = replace(t, a, open(t, url), "steady")

	// With a TTL of an hour, only an announcement tells b in time.
	b := elect(t, open(t, url), "b", leader.WithTTL(time.Hour))
	settlesOn(t, admin, 2)
	wantHandover(t, a, b)
	wantListing(t, open(t, url))
	wantValues(t, open(t, url))
}

// documentedRules returns the ACL rules that the manual gives for a user.
func documentedRules(t *testing.T) []string {
	page, err := os.ReadFile("../../docs/redis.md")
	testenv.Must(t, err)
	_, rules, _ := strings.Cut(string(page), "ACL SETUSER app on >password")
	rules, _, _ = strings.Cut(rules, "```")
	return strings.Fields(rules)
}
