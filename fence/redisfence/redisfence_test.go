package redisfence_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/fence/internal/termtest"
	"github.com/tenure/tenure/fence/redisfence"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// add appends text to each of the keys.
func add(ctx context.Context, rdb redis.UniversalClient, text string, keys ...string) error {
	return redisfence.Do(ctx, rdb, func(p redis.Pipeliner) error {
		for _, key := range keys {
			p.Append(ctx, key, text)
		}
		return nil
	})
}

func wantValue(t *testing.T, rdb redis.UniversalClient, key, want string) {
	t.Helper()
	if got := rdb.Get(t.Context(), key).Val(); got != want {
		t.Errorf("%s is %q, want %q", key, got, want)
	}
}

func wantFenced(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, leader.ErrFenced) {
		t.Errorf("got %v, want ErrFenced", err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), part) || errors.Is(err, leader.ErrFenced) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

// fences checks what holds on every topology.
func fences(t *testing.T, rdb redis.UniversalClient, key string) {
	other, early, later := termtest.Begin(t, "other"), termtest.Begin(t, "billing"), termtest.Begin(t, "billing")
	testenv.Must(t, add(early, rdb, "a", key))
	var writers sync.WaitGroup
	for range 20 {
		writers.Go(func() {
			if err := add(later, rdb, "b", key); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	wantFenced(t, add(early, rdb, "late", key))
	wantFenced(t, add(termtest.Ended(early), rdb, "late", key))
	wantError(t, add(termtest.Ended(later), rdb, "ended", key), "canceled")
	wantError(t, add(t.Context(), rdb, "none", key), "no fencing token")
	testenv.Must(t, add(other, rdb, "c", key))
	wantValue(t, rdb, key, "a"+strings.Repeat("b", 20)+"c")
}

// A spy counts a client's round trips, and acts before each transaction.
type spy struct {
	roundTrips int
	beforeExec func()
}

func (s *spy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s *spy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { s.roundTrips++; return next(ctx, cmd) }
}

func (s *spy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		s.roundTrips++
		if cmds[0].Name() == "multi" && s.beforeExec != nil {
			s.beforeExec()
		}
		return next(ctx, cmds)
	}
}

func TestSingleServer(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	rdb := server.Client()
	fences(t, rdb, "ledger")

	t.Run("the check is one round trip, and commands have results", func(t *testing.T) {
		ctx, spied, s := termtest.Begin(t, t.Name()), server.Client(), &spy{}
		testenv.Must(t, spied.Ping(ctx).Err())
		spied.AddHook(s)
		var sum *redis.IntCmd
		testenv.Must(t, redisfence.Do(ctx, spied, func(p redis.Pipeliner) error { sum = p.IncrBy(ctx, "sum", 7); return nil }))
		if s.roundTrips != 2 || sum.Val() != 7 {
			t.Errorf("%d round trips gave %v", s.roundTrips, sum)
		}
	})
	t.Run("a leader stalls between the check and the write", func(t *testing.T) {
		early, later, stalling := termtest.Begin(t, t.Name()), termtest.Begin(t, t.Name()), server.Client()
		stalling.AddHook(&spy{beforeExec: func() { testenv.Must(t, add(later, rdb, "b", "stalled")) }})
		wantFenced(t, add(early, stalling, "late", "stalled"))
		wantValue(t, rdb, "stalled", "b")
	})
	// Sent again on a new connection, the transaction would have no WATCH.
	t.Run("and meanwhile loses its connection", func(t *testing.T) {
		early, later, stalling := termtest.Begin(t, t.Name()), termtest.Begin(t, t.Name()), server.Client()
		id := stalling.ClientID(early).Val()
		stalling.AddHook(&spy{beforeExec: func() {
			testenv.Must(t, rdb.ClientKillByFilter(later, "ID", fmt.Sprint(id)).Err())
			testenv.Must(t, add(later, rdb, "b", "cut"))
		}})
		if err := add(early, stalling, "late", "cut"); err == nil || errors.Is(err, leader.ErrFenced) {
			t.Errorf("got %v, want the connection's error", err)
		}
		wantValue(t, rdb, "cut", "b")
	})
	t.Run("a refusal leaves no WATCH on the connection", func(t *testing.T) {
		early, later, own := termtest.Begin(t, t.Name()), termtest.Begin(t, t.Name()), server.Client()
		testenv.Must(t, add(later, rdb, "", "unwatched"))
		wantFenced(t, add(early, own, "", "unwatched"))
		testenv.Must(t, add(termtest.Begin(t, t.Name()), rdb, "", "unwatched"))
		testenv.Must(t, own.Watch(t.Context(), func(tx *redis.Tx) error {
			_, err := tx.TxPipelined(t.Context(), func(p redis.Pipeliner) error { return p.Ping(t.Context()).Err() })
			return err
		}))
	})
	t.Run("nothing is written if the function fails, or sends the commands itself", func(t *testing.T) {
		ctx, nothing := termtest.Begin(t, t.Name()), func(redis.Pipeliner) error { return nil }
		for _, last := range []func(redis.Pipeliner) ([]redis.Cmder, error){
			func(redis.Pipeliner) ([]redis.Cmder, error) { return nil, errors.New("not Exec") },
			func(p redis.Pipeliner) ([]redis.Cmder, error) { return p.Exec(ctx) },
			func(p redis.Pipeliner) ([]redis.Cmder, error) { return p.Pipeline().Exec(ctx) },
			func(p redis.Pipeliner) ([]redis.Cmder, error) { return p.TxPipeline().Exec(ctx) },
			func(p redis.Pipeliner) ([]redis.Cmder, error) { return p.Pipelined(ctx, nothing) },
			func(p redis.Pipeliner) ([]redis.Cmder, error) { return p.TxPipelined(ctx, nothing) },
		} {
			wantError(t, redisfence.Do(ctx, rdb, func(p redis.Pipeliner) error {
				p.Set(ctx, "unwritten", "x", 0)
				_, err := last(p)
				return err
			}), "Exec")
		}
		wantValue(t, rdb, "unwritten", "")
	})
	t.Run("bad input", func(t *testing.T) {
		ctx, ring := termtest.Begin(t, "taken"), redis.NewRing(&redis.RingOptions{})
		defer ring.Close()
		testenv.Must(t, rdb.Set(ctx, "tenure:fence:taken", "the user's", 0).Err())
		wantError(t, add(ctx, rdb, "x", "unwritten"), "other than a token")
		wantValue(t, rdb, "tenure:fence:taken", "the user's")
		wantError(t, add(ctx, ring, "x", "unwritten"), "Ring")
		sentinels := redis.NewFailoverClusterClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{server.Addr}})
		defer sentinels.Close()
		wantError(t, add(ctx, sentinels, "x", "unwritten"), "NewFailoverClient")
		wantError(t, add(ctx, (*redis.Client)(nil), "x", "unwritten"), "nil")
		wantError(t, redisfence.Do(ctx, rdb, nil), "nil")
		wantValue(t, rdb, "unwritten", "")
	})
}

func TestCluster(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t)
	rdb := c.Client()
	for _, key := range []string{"plain", "{order:7}:total", "{}empty", "a{b", "é}{x}"} {
		fences(t, rdb, key)
	}

	t.Run("a slot has one mark, whichever key comes first", func(t *testing.T) {
		early, later := termtest.Begin(t, t.Name()), termtest.Begin(t, t.Name())
		testenv.Must(t, add(later, rdb, "b", "{order:8}:total", "order:8"))
		wantFenced(t, add(early, rdb, "late", "{order:8}:items"))
		wantFenced(t, redisfence.Do(early, rdb, func(p redis.Pipeliner) error {
			return p.Eval(early, "return redis.call('DEL', KEYS[1])", []string{"order:8"}).Err()
		}))
		wantValue(t, rdb, "order:8", "b")
	})
	t.Run("keys of two slots are refused", func(t *testing.T) {
		ctx := termtest.Begin(t, t.Name())
		for i := range 10 { // some of these are on the server of the first key, and some are not
			wantError(t, add(ctx, rdb, "x", "first", fmt.Sprint("second", i)), "hash tag")
		}
		wantValue(t, rdb, "first", "")
	})
	t.Run("the fence moves with its slot", func(t *testing.T) {
		early, later := termtest.Begin(t, t.Name()), termtest.Begin(t, t.Name())
		testenv.Must(t, add(later, rdb, "b", "moving"))
		from := c.Primary("moving")
		for _, to := range c.Members {
			if to != from && to.IsPrimary() {
				c.Migrate("moving", to, func() {})
				break
			}
		}
		testenv.Must(t, add(later, rdb, "b", "moving"))
		wantFenced(t, add(early, rdb, "late", "moving"))
		wantValue(t, rdb, "moving", "bb")
	})
}

// BenchmarkDo times one SET in a transaction, with and without the fence.
func BenchmarkDo(b *testing.B) {
	rdb, ctx := testenv.StartRedis(b).Client(), termtest.Begin(b, "billing")
	set := func(p redis.Pipeliner) error { return p.Set(ctx, "key", "value", 0).Err() }
	termtest.Measure(b, "TxPipelined", func() error { _, err := rdb.TxPipelined(ctx, set); return err })
	termtest.Measure(b, "Do", func() error { return redisfence.Do(ctx, rdb, set) })
}
