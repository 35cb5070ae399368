package memstore_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// The conformance suite runs on this store in the tests of package storetest.

func TestMain(m *testing.M) { leaks.Main(m) }

func TestLeaderThatIsCutOffIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		start := func(id string) *leader.Elector {
			e, err := leader.New(store, "billing", leader.WithID(id))
			if err != nil || e.Start() != nil {
				t.Fatal("no elector:", err)
			}
			synctest.Wait()
			return e
		}
		a, b := start("a"), start("b")
		defer a.Stop(t.Context())
		defer b.Stop(t.Context())

		store.SetPartitioned("a", true)
		time.Sleep(6 * time.Second) // takes no real time
		if a.IsLeader() || !b.IsLeader() {
			t.Fatal("b should have taken over")
		}
	})
}

func TestClosedStoreRefuses(t *testing.T) {
	store := memstore.New()
	running := testenv.StartElector(t, store, "x", leader.WithTTL(100*time.Millisecond))
	testenv.Must(t, store.Close())
	testenv.Eventually(t, "an error", func() bool { return running.Status().Err != nil })
	if _, err := store.Join("x", leader.Candidate{}, nil); err == nil {
		t.Fatal("joined a closed store")
	}
}
