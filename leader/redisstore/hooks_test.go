package redisstore_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/redisstore"
)

// prefixed makes rdb put prefix before the keys of its scripts.
func prefixed(rdb *redis.Client, prefix string) *redis.Client {
	rdb.AddHook(pipelineHook(func(_ context.Context, cmds []redis.Cmder, send func() error) error {
		for _, cmd := range cmds {
			if args := cmd.Args(); strings.HasPrefix(cmd.Name(), "eval") {
				for i := range args[2].(int) {
					args[3+i] = fmt.Sprint(prefix, args[3+i])
				}
			}
		}
		return send()
	}))
	return rdb
}

func TestHooksThatPrefixKeysSeparateElections(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	leaders, followers := map[string]*leader.Elector{}, map[string]*hand{}
	for _, env := range []string{"", "prod:", "staging:"} {
		leaders[env] = lead(t, storeOn(t, prefixed(server.Client(), env)), env+"leader")
		followers[env] = joinAs(t, storeOn(t, prefixed(server.Client(), env)), name)
		followers[env].read()
		receive(t, followers[env].woken)
	}
	for _, e := range leaders {
		wantRenewed(t, e)
	}
	for env, h := range followers {
		for range max(len(h.heard), 1) {
			if s := receive(t, h.heard); s.ID != env+"leader" {
				t.Errorf("environment %q heard of the leader %q", env, s.ID)
			}
		}
		all, err := storeOn(t, prefixed(server.Client(), env)).Elections(t.Context())
		if err != nil || len(all) != 1 || all[0].ID != env+"leader" || leaders[env].Stats().TermsBegun != 1 {
			t.Errorf("environment %q has begun %d terms, and lists %+v, %v", env, leaders[env].Stats().TermsBegun, all, err)
		}
	}
}

func TestHookThatPrefixesKeysIsRefusedUnderSentinel(t *testing.T) {
	t.Parallel()
	sentinel := monitor(t, testenv.StartRedis(t).Addr)
	o := &redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}}
	hooked := func(opts ...redisstore.Option) leader.Store {
		return storeOn(t, prefixed(redis.NewFailoverClient(o), "prod:"), append(opts, redisstore.WithSentinels(o))...)
	}
	other := lead(t, open(t, "redis+sentinel://"+sentinel.Addr+"/main"), "another environment")
	refused := elect(t, hooked(), "a")
	wantError(t, refused, "rewrites keys in a hook", `WithPrefix("prod:leader:")`)
	wantRenewed(t, other)
	if info, named := refused.Leader(); named {
		t.Errorf("the refused node names %+v", info)
	}
	lead(t, hooked(redisstore.WithPrefix("prod:leader:")), "a")
}

func TestHookIsRefusedBeforeRedisAnswers(t *testing.T) {
	t.Parallel()
	link := testenv.NewLink(t, monitor(t, testenv.StartRedis(t).Addr).Addr)
	link.Blackhole()
	defer link.Heal()
	o := &redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{link.Addr}, ReadTimeout: time.Hour}
	store := storeOn(t, prefixed(redis.NewFailoverClient(o), "prod:"), redisstore.WithSentinels(o))
	wantError(t, elect(t, store, "a"), "rewrites keys in a hook")
}

func TestHookOnTheNodesOfAClusterIsRefused(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
	testenv.Must(t, server.Client().ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{server.Addr}})
	rdb.OnNewNode(func(node *redis.Client) { prefixed(node, "prod:") })
	e := elect(t, storeOn(t, rdb), "a")
	testenv.Eventually(t, "a refusal", func() bool { return strings.Contains(fmt.Sprint(e.Status().Err), "rewrites keys in a hook") })
}
