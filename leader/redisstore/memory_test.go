package redisstore_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// fill writes keys without a TTL until Redis refuses, and then lowers the limit a
// little, so that freed buffers make no room.
func fill(t *testing.T, rdb *redis.Client) {
	t.Helper()
	ctx := t.Context()
	testenv.Must(t, rdb.ConfigSet(ctx, "maxmemory", "8mb").Err())
	for i := range 1000 {
		if err := rdb.Set(ctx, fmt.Sprint("filler", i), strings.Repeat("x", 30_000), 0).Err(); redis.IsOOMError(err) {
			testenv.Must(t, rdb.ConfigSet(ctx, "maxmemory", "7mb").Err())
			return
		}
	}
	t.Fatal("Redis did not fill up")
}

// wantFewRequests fails if e has made more than a hundred requests per TTL.
func wantFewRequests(t *testing.T, e *leader.Elector, started time.Time) {
	t.Helper()
	if n, took := e.Stats().Requests, time.Since(started); n > uint64(100*took/ttl) {
		t.Errorf("%s made %d requests in %v", e.ID(), n, took)
	}
}

func TestFullRedisHasASteadyLeader(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before the election", "during a term"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			server, ctx, started := testenv.StartRedis(t, "--maxmemory-policy", "volatile-lru"), t.Context(), time.Now()
			rdb := server.Client()
			if when == "before the election" {
				fill(t, rdb)
			}
			a := replace(t, elect(t, open(t, server.URL()), "first"), open(t, server.URL()), "a")
			b := follow(t, open(t, server.URL()), "b", a)
			if when == "during a term" {
				fill(t, rdb)
			}
			wantTermGoesOn(t, a, b)
			wantFewRequests(t, a, started)
			wantFewRequests(t, b, started)

			testenv.Must(t, a.Stop(ctx))
			testenv.Must(t, b.Stop(ctx))
			testenv.Eventually(t, "the last node's keys to be evicted", func() bool { return rdb.Exists(ctx, key, stateKey, lineKey).Val() == 0 })
		})
	}
}

func TestPinnedElectionsGoAway(t *testing.T) {
	t.Parallel()
	server, ctx := testenv.StartRedis(t, "--maxmemory-policy", "volatile-lru"), t.Context()
	rdb, store := server.Client(), open(t, server.URL())
	fill(t, rdb)
	hands := map[string]*hand{}
	for _, name := range []string{"abandoned", "live", "quiet"} {
		hands[name] = joinAs(t, store, name)
		hands[name].swap(hands[name].read().Version, 7)
		joinAs(t, store, name).read()
	}
	pinned := func() []string { return rdb.ZRange(ctx, "{leader:}:pinned", 0, -1).Val() }
	testenv.Eventually(t, "the elections to be listed", func() bool { return len(pinned()) == 3 })

	testenv.Must(t, rdb.ConfigSet(ctx, "maxmemory", "0").Err())
	old := fmt.Sprintf("N.1.%d.held", time.Now().Add(-49*time.Hour).UnixMicro())
	testenv.Must(t, rdb.HSet(ctx, "{leader:abandoned}:state", "version", old).Err())
	hands["live"].read()
	joinAs(t, store, "live").read()
	open(t, server.URL()).Sweep(ctx)

	if left := rdb.Keys(ctx, "*abandoned*").Val(); len(left) > 0 || !slices.Equal(pinned(), []string{"quiet"}) {
		t.Errorf("the sweep left the keys %q and the list %q", left, pinned())
	}
	for _, suffix := range []string{"state", "line", "candidates"} {
		if live, quiet := rdb.PTTL(ctx, "{leader:live}:"+suffix).Val(), rdb.PTTL(ctx, "{leader:quiet}:"+suffix).Val(); live <= 0 || quiet != -1 {
			t.Errorf("the %s expires in %v for the live election, and in %v for the quiet one", suffix, live, quiet)
		}
	}
}

func TestRedisThatEvictsEveryKeyIsReported(t *testing.T) {
	t.Parallel()
	server, started := testenv.StartRedis(t, "--maxmemory-policy", "allkeys-lru"), time.Now()
	rdb, e := server.Client(), elect(t, open(t, server.URL()), "a")
	testenv.Leads(t, e)
	testenv.Must(t, rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	testenv.Eventually(t, "the term to end", func() bool { return !e.IsLeader() })
	wantError(t, e, "evict")
	wantFewRequests(t, e, started)
	testenv.Must(t, rdb.ConfigSet(t.Context(), "maxmemory", "0").Err())
	testenv.Leads(t, e)
}

func TestRedisThatRefusesWritesIsReported(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "data")
	testenv.Must(t, os.Mkdir(dir, 0o700))
	server, ctx := testenv.StartRedis(t, "--dir", dir, "--min-replicas-to-write", "1", "--save", "3600 1"), t.Context()
	rdb, e := server.Client(), elect(t, open(t, server.URL()), "a")
	if version := rdb.InfoMap(ctx, "server").Item("Server", "redis_version"); !strings.HasPrefix(version, "6.") {
		wantError(t, e, "NOREPLICAS") // Redis 6 lets scripts write regardless
	}
	testenv.Must(t, rdb.ConfigSet(ctx, "min-replicas-to-write", "0").Err())
	testenv.Leads(t, e)

	testenv.Must(t, os.Remove(dir))
	testenv.Must(t, rdb.BgSave(ctx).Err())
	testenv.Eventually(t, "the term to end", func() bool { return !e.IsLeader() })
	wantError(t, e, "MISCONF")
	testenv.Must(t, rdb.ConfigSet(ctx, "stop-writes-on-bgsave-error", "no").Err())
	testenv.Leads(t, e)
}
