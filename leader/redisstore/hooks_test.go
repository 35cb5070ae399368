package redisstore_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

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
		leaders[env] = elect(t, storeOn(t, prefixed(server.Client(), env)), env+"leader")
	}
	for env, e := range leaders {
		testenv.Leads(t, e)
		followers[env] = joinAs(t, storeOn(t, prefixed(server.Client(), env)), name)
		followers[env].read()
	}
	wantStays(t, leaders[""], testenv.Leads(t, leaders[""]))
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
	sentinel := testenv.FreeAddr(t)
	testenv.StartSentinel(t, sentinel, "sentinel monitor main "+strings.Replace(testenv.StartRedis(t).Addr, ":", " ", 1)+" 1")
	o := &redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel}}
	start := func(opts ...redisstore.Option) *leader.Elector {
		return elect(t, storeOn(t, prefixed(redis.NewFailoverClient(o), "prod:"), append(opts, redisstore.WithSentinels(o))...), "a")
	}
	other := elect(t, open(t, "redis+sentinel://"+sentinel+"/main"), "another environment")
	token := testenv.Leads(t, other)
	refused := start()
	wantError(t, refused, "rewrites keys in a hook", `WithPrefix("prod:leader:")`)
	wantStays(t, other, token)
	if info, named := refused.Leader(); named {
		t.Errorf("the refused node names %+v", info)
	}
	testenv.Leads(t, start(redisstore.WithPrefix("prod:leader:")))
}
