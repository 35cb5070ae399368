package metrics_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/leader/metrics"
	"github.com/tenure/tenure/shard"
)

func startGroup(t *testing.T, store leader.Store) *shard.Group {
	g, err := shard.New(store, "a", 8, leader.WithLogger(slog.New(slog.DiscardHandler)))
	testenv.Must(t, err)
	testenv.Must(t, g.Start())
	t.Cleanup(func() { _ = g.Stop(context.Background()) }) // the store may be down
	time.Sleep(time.Second)
	return g
}

func ofGroup(metric string) string { return "tenure_" + metric + `{group="a"}` }

func TestSeriesFollowTheGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, c := memstore.New(), metrics.New()
		testenv.Must(t, c.AddGroup(startGroup(t, store)))
		startGroup(t, store)
		scrape(t, c).has(t, page{
			ofGroup("shards"): 8, ofGroup("shards_owned"): 4, ofGroup("shards_unowned"): 0,
			ofGroup("shard_moves_total"): 8, ofGroup("shard_store_errors_total"): 0,
		})

		store.SetDown(true)
		time.Sleep(10 * time.Second)
		p := scrape(t, c)
		p.has(t, page{ofGroup("shards_owned"): 0, ofGroup("shards_unowned"): 8})
		if failed := p[ofGroup("shard_store_errors_total")]; failed < 8 || p[requests+"_count"] <= failed {
			t.Errorf("%v of %v requests failed", failed, p[requests+"_count"])
		}
	})
}

func TestAStoppedGroupIsInOneMoreScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, c := memstore.New(), metrics.New()
		first, second := startGroup(t, store), startGroup(t, store)
		testenv.Must(t, c.AddGroup(first))
		if c.AddGroup(second) == nil || c.AddGroup(nil) == nil {
			t.Fatal("a second group of that name, or nil, was added")
		}
		testenv.Must(t, first.Stop(t.Context()))
		last, after := scrape(t, c), scrape(t, c)
		last.has(t, page{ofGroup("shards_owned"): 0})
		after.has(t, page{requests + "_count": last[requests+"_count"]})
		if _, ok := after[ofGroup("shards")]; ok {
			t.Error("the group is still exported")
		}
		testenv.Must(t, c.AddGroup(second))
	})
}
