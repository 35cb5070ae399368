package redisstore_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// formatOne is a record as the first release writes it. It must open for ever.
// The time in its version lies ahead, so that its holder seems alive.
var formatOne = map[string]string{
	"format": "1", "state": "held", "version": "OLD.7.9000000000000000.held", "server": "", "token": "4000000000000001",
	"ttl": "1500", "seq": "7", "nonce": "OLD", "link": "", "address": "http://[::1]:8080", "id": "old node",
}

func with(field, value string) map[string]string {
	record := maps.Clone(formatOne)
	record[field] = value
	return record
}

func TestFormatOneOpens(t *testing.T) {
	t.Parallel()
	store, rdb := wrap(t, &redis.Options{Addr: miniredis.RunT(t).Addr()})
	testenv.Must(t, rdb.HSet(t.Context(), stateKey, formatOne).Err())
	testenv.Must(t, rdb.Set(t.Context(), key, "old node", time.Hour).Err())
	e := elect(t, store, "a", steady()...)
	info, err := e.WaitForLeader(t.Context())
	if want := (leader.Info{ID: "old node", Address: "http://[::1]:8080", Token: 4000000000000001}); info != want {
		t.Fatalf("the leader is %+v (%v), want %+v", info, err, want)
	}
	if token := testenv.Leads(t, e); token != 4000000000000002 {
		t.Fatalf("the next token is %d", token)
	}
	written := rdb.HGetAll(t.Context(), stateKey).Val()
	if !slices.Equal(slices.Sorted(maps.Keys(written)), slices.Sorted(maps.Keys(formatOne))) ||
		written["format"] != "1" || written["token"] != "4000000000000002" || written["ttl"] != "8000" {
		t.Fatalf("the record written is %v", written)
	}
}

func TestKeysThatAreNotOursAreLeftAlone(t *testing.T) {
	t.Parallel()
	hash := func(record map[string]string) (args []any) {
		args = []any{"HSET", stateKey}
		for field, value := range record {
			args = append(args, field, value)
		}
		return args
	}
	for what, c := range map[string]struct {
		command []any
		want    string
	}{
		"value without TTL":    {[]any{"SET", key, "precious"}, "no TTL"},
		"key of another type":  {[]any{"RPUSH", key, "precious"}, "another type"},
		"state not a hash":     {[]any{"SET", stateKey, "precious"}, "another type"},
		"line not a set":       {[]any{"SET", lineKey, "precious"}, "another type"},
		"somebody else's hash": {[]any{"HSET", stateKey, "name", "precious"}, "corrupt"},
		"corrupt token":        {hash(with("token", "1e9")), "corrupt"},
		"huge token":           {hash(with("token", "99999999999999999999")), "corrupt"},
		"huge TTL":             {hash(with("ttl", "99999999999")), "corrupt"},
		"corrupt state":        {hash(with("state", "?")), "corrupt"},
		"newer format":         {hash(with("format", "2")), "format 2, and this node reads format 1: upgrade"},
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			rdb, victim := server.Client(), c.command[1].(string)
			testenv.Must(t, rdb.Do(t.Context(), c.command...).Err())
			before := rdb.Dump(t.Context(), victim).Val()
			e := elect(t, open(t, server.URL()), "a", leader.WithTTL(time.Second))
			wantError(t, e, victim, c.want)
			if rdb.Dump(t.Context(), victim).Val() != before || rdb.PTTL(t.Context(), victim).Val() != -1 {
				t.Fatal("the key was changed")
			}
			testenv.Must(t, rdb.Del(t.Context(), victim).Err())
			testenv.Leads(t, e)
		})
	}
}

func TestSharesAnElectionWithTheClassicRecipe(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	rdb, ctx := server.Client(), t.Context()
	classicLeads := func() bool {
		if rdb.Get(ctx, key).Val() == "classic" || rdb.SetNX(ctx, key, "classic", 0).Val() {
			return rdb.Expire(ctx, key, time.Minute).Val()
		}
		return false
	}
	if !classicLeads() {
		t.Fatal("the classic node did not get the key")
	}
	e := elect(t, open(t, server.URL()), "a")
	if info, err := e.WaitForLeader(ctx); info != (leader.Info{ID: "classic"}) {
		t.Fatalf("the leader is %+v, %v", info, err)
	}
	time.Sleep(2 * ttl)
	testenv.Eventually(t, "the classic leader to be named still", func() bool { return e.Status().Leader.ID == "classic" })
	if e.Stats().TermsBegun > 0 || !classicLeads() {
		t.Fatalf("the classic leader was not respected: %+v", e.Status())
	}

	vanished := time.Now()
	testenv.Must(t, rdb.Del(ctx, key).Err())
	testenv.Leads(t, e)
	if waited := time.Since(vanished); waited < ttl {
		t.Fatalf("led only %v after the classic leader's key vanished", waited)
	}
	e = replace(t, e, open(t, server.URL()), "b")
	if classicLeads() {
		t.Fatal("the classic node leads beside us")
	}
	testenv.Must(t, e.Stop(ctx))
	if !classicLeads() {
		t.Fatal("the classic node cannot take over")
	}
}

func TestClassicNodeThatTakesTheKeyEndsOurTerm(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	e := lead(t, open(t, server.URL()), "a")
	testenv.Must(t, server.Client().Set(t.Context(), key, "classic\nnode", time.Minute).Err())
	testenv.Eventually(t, "the foreign leader", func() bool { return e.Status().Leader.ID == "classic\nnode" })
	if ended := e.Stats().TermsEnded; e.IsLeader() || ended[leader.ReasonSuperseded] != 1 {
		t.Fatalf("terms ended: %v", ended)
	}
}

func TestDepartedCandidatesAndAbandonedElectionsExpire(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	rdb, ctx := server.Client(), t.Context()
	f, token := startFleet(t, server.URL(), server.URL(), steadyTTL)
	f.Start(server.URL(), steadyTTL).Follows(token)
	f.Start(server.URL(), ttl).Follows(token)
	f.Nodes[2].Kill()
	f.Nodes[4].Pause()
	testenv.Eventually(t, "two to be left in line", func() bool {
		return rdb.ZCard(ctx, lineKey).Val() == 2 && rdb.HLen(ctx, entriesKey).Val() == 2
	})
	keys := rdb.Keys(ctx, "*"+key+"*").Val()
	if len(keys) != 4 {
		t.Fatalf("the keys are %q", keys)
	}
	for _, k := range keys {
		if left := rdb.PTTL(ctx, k).Val(); left <= 0 || left > 48*time.Hour {
			t.Errorf("%s expires in %v", k, left)
		}
	}
}
