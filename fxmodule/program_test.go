package leaderfx_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

const defaultTTL = 5 * time.Second

// otherProgram starts a node of a program that is not this test.
func otherProgram(t *testing.T, store leader.Store, opts ...leader.Option) *leader.Elector {
	return testenv.StartElector(t, leaderfx.AsProgram("example.com/shop/cmd/other", store), "master", opts...)
}

// staysOut checks for some time that e neither leads, follows nor stands, and says why.
func staysOut(t *testing.T, e *leader.Elector, store leader.Inspector, d time.Duration) {
	t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		synctest.Wait()
		if s := e.Status(); s.Leader != (leader.Info{}) || s.Err == nil || !strings.Contains(s.Err.Error(), "Config.Name") {
			t.Fatalf("the second program reports %+v", s)
		}
		election, err := store.Inspect(t.Context(), "master")
		testenv.Must(t, err)
		for _, c := range election.Line {
			if c.ID == e.ID() {
				t.Fatal("the second program is in line")
			}
		}
	}
}

func TestSecondProgramStaysOutThroughTheFirstOnesTroubles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		first := otherProgram(t, store, leader.WithID("first"))
		testenv.Leads(t, first)
		second := otherProgram(t, store)
		_, e := start(t, on(store))
		staysOut(t, e, store, defaultTTL)

		store.SetPartitioned("first", true)
		staysOut(t, e, store, 2*defaultTTL)
		testenv.Leads(t, second)

		// Its last node restarts, and comes back as a release whose nodes have no tag.
		testenv.Must(t, second.Stop(t.Context()))
		staysOut(t, e, store, defaultTTL)
		untagged := testenv.StartElector(t, store, "master")
		staysOut(t, e, store, 5*defaultTTL)

		testenv.Must(t, untagged.Stop(t.Context()))
		time.Sleep(4 * defaultTTL)
		if s := e.Status(); s.Role != leader.RoleLeader || s.Err != nil {
			t.Fatalf("long after the first program has gone, the second reports %+v", s)
		}
	})
}

func TestSecondProgramLogsTheCauseThoughItStartedInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		testenv.Leads(t, otherProgram(t, store))
		store.SetPartitioned("second", true)
		var logged testenv.Buffer
		start(t, on(store), fx.Supply(leaderfx.Config{ID: "second"}), fx.Replace(slog.New(slog.NewTextHandler(&logged, nil))))
		time.Sleep(defaultTTL)
		store.SetPartitioned("second", false)
		time.Sleep(time.Minute)
		if strings.Count(logged.String(), "Config.Name") != 1 {
			t.Errorf("the log should name the fix once:\n%s", logged.String())
		}
	})
}

func TestProgramThatCrashedForGoodFreesTheName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		testenv.Leads(t, otherProgram(t, store, leader.WithID("crashes")))
		_, e := start(t, on(store))
		store.SetPartitioned("crashes", true)
		testenv.Eventually(t, "a term", func() bool {
			if info, _ := e.Leader(); info.ID == "crashes" {
				t.Fatal("the second program follows the first")
			}
			return e.IsLeader()
		})
	})
}

func TestOfTwoProgramsThatStartTogetherOneLeads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		store.Flush() // so that both wait in line for a TTL
		winner := otherProgram(t, store)
		_, loser := start(t, on(store))
		time.Sleep(2 * defaultTTL)
		if loser.IsLeader() {
			winner, loser = loser, winner
		}
		staysOut(t, loser, store, defaultTTL)
		testenv.Leads(t, winner)
	})
}

func TestWhoMayShareTheDefaultName(t *testing.T) {
	for name, c := range map[string]struct {
		config leaderfx.Config
		stands bool
	}{
		"a program that names it": {leaderfx.Config{Name: "master"}, true},
		"an observer":             {leaderfx.Config{Options: []leader.Option{leader.WithObserveOnly()}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := memstore.New()
				first := otherProgram(t, store)
				testenv.Leads(t, first)
				_, e := start(t, on(store), fx.Supply(c.config))
				testenv.Follows(t, e, first)
				if line, err := first.Candidates(t.Context()); err != nil || len(line) == 1 != c.stands {
					t.Errorf("the line is %+v (%v)", line, err)
				}
			})
		})
	}
}

func TestNodesOfOneProgramTransferAndKeepTheirStoresFeatures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		_, a := start(t, on(store))
		testenv.Leads(t, a)
		_, b := start(t, on(store))
		testenv.Follows(t, b, a)
		testenv.Must(t, a.Transfer(t.Context(), b.ID()))
		testenv.Leads(t, b)
		_, values := b.Store().(leader.ValueStore)
		_, inspector := b.Store().(leader.Inspector)
		if !values || !inspector {
			t.Errorf("the elector's store has values: %v, and inspection: %v", values, inspector)
		}
	})
}
