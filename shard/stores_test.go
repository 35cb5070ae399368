package shard_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/tenure/tenure/internal/openstore"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

func TestOnEveryStore(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (url string){
		"Redis":      func(t *testing.T) string { return testenv.StartRedis(t).URL() },
		"Sentinel":   func(t *testing.T) string { return testenv.StartSentinelGroup(t).URL() },
		"Cluster":    func(t *testing.T) string { return testenv.StartCluster(t).URL() },
		"ZooKeeper":  func(t *testing.T) string { return testenv.StartZooKeeper(t, "forceSync=no").URL() },
		"PostgreSQL": func(t *testing.T) string { return testenv.StartPostgres(t).URL() },
		"Kubernetes": func(t *testing.T) string { return testenv.StartKubernetes(t).Namespace(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testOnStore(t, start(t))
		})
	}
}

// testOnStore takes a group through joins, a wrong number, a cordon, a leave and a crash.
func testOnStore(t *testing.T, url string) {
	const shards = 12
	open := func() leader.ValueStore {
		store, err := openstore.Open(url, "")
		testenv.Must(t, err)
		testenv.CloseLater(t, store)
		return store.(leader.ValueStore)
	}
	settle := func(after string, groups ...*shard.Group) {
		t.Helper()
		testenv.Eventually(t, "an even spread that every node knows, after "+after, func() bool {
			for _, g := range groups {
				if s := g.Status(); s.Unowned > 0 || fmt.Sprint(s.Spread) != fmt.Sprint(groups[0].Status().Spread) {
					return false
				}
			}
			return uneven(groups...) == nil
		})
	}

	doomed := open()
	a, b := join(t, open(), "a", shards), join(t, doomed, "b", shards)
	settle("the start", a, b)
	c := join(t, open(), "c", shards)
	settle("a join", a, b, c)

	late := join(t, open(), "late", shards+1)
	testenv.Eventually(t, "the latecomer's error", func() bool { return errors.Is(late.Status().Err, shard.ErrCountMismatch) })
	want(t, "the latecomer's terms", moves(late), 0)
	testenv.Must(t, late.Stop(t.Context()))

	operator := open()
	cordon(t, operator, "c")
	settle("a cordon", a, b)
	cordon(t, operator)
	settle("its end", a, b, c)

	testenv.Must(t, a.Stop(t.Context()))
	settle("a leave", b, c)
	testenv.Must(t, doomed.Close())
	settle("a crash", c)
}
