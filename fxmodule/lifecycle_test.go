package leaderfx_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/fx"

	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
	"github.com/tenure/tenure/shard"
)

func TestMain(m *testing.M) { leaks.Main(m) }

// newApp returns an application with Module and a logger.
func newApp(t *testing.T, opts ...fx.Option) *fx.App {
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	return fx.New(fx.NopLogger, fx.Supply(logger), fx.Provide(leaderfx.Module), fx.Options(opts...))
}

// start runs an application until the test ends.
func start(t *testing.T, opts ...fx.Option) (*fx.App, *leader.Elector) {
	t.Helper()
	var e *leader.Elector
	app := newApp(t, append([]fx.Option{fx.Populate(&e)}, opts...)...)
	testenv.Must(t, app.Start(t.Context()))
	t.Cleanup(func() { _ = app.Stop(context.Background()) }) // the test may have broken the store
	return app, e
}

func on(store leader.Store) fx.Option { return fx.Provide(func() leader.Store { return store }) }

func named(name string, e **leader.Elector) fx.Option {
	return fx.Populate(fx.Annotate(e, fx.ParamTags(fmt.Sprintf("name:%q", name))))
}

// slowToDrain starts work that goes on for d once stepping down has begun.
func slowToDrain(t *testing.T, e *leader.Elector, d time.Duration) {
	admitted := make(chan error)
	go func() {
		err := e.Do(context.Background(), func(ctx context.Context) error {
			admitted <- nil
			<-leader.Draining(ctx)
			time.Sleep(d)
			return nil
		})
		if err != nil {
			admitted <- err
		}
	}()
	testenv.Must(t, <-admitted)
}

func TestOrderOfStartAndStop(t *testing.T) {
	for name, c := range map[string]struct {
		last fx.Option
		want []string
	}{
		"without Campaign": {fx.Options(), []string{
			"start store: follower", "start server: leader", "start worker: leader", "running: leader",
			"stop worker: leader", "stop server: leader", "stop store: stopped"}},
		"with Campaign": {leaderfx.Campaign, []string{
			"start store: follower", "start server: follower", "start worker: follower", "running: leader",
			"stop worker: stopped", "stop server: stopped", "stop store: stopped"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var e *leader.Elector
				var got []string
				note := func(what string) {
					time.Sleep(time.Second) // ample to win, had it been standing
					got = append(got, fmt.Sprintf("%s: %s", what, e.Status().Role))
				}
				hook := func(name string) fx.Hook {
					return fx.StartStopHook(func() { note("start " + name) }, func() { note("stop " + name) })
				}
				app := newApp(t,
					fx.Provide(func(lc fx.Lifecycle) leader.Store { lc.Append(hook("store")); return memstore.New() }),
					fx.Module("http", fx.Invoke(func(lc fx.Lifecycle, got *leader.Elector) { e = got; lc.Append(hook("server")) })),
					fx.Invoke(func(lc fx.Lifecycle) { lc.Append(hook("worker")) }),
					c.last)
				testenv.Must(t, app.Start(t.Context()))
				note("running")
				testenv.Must(t, app.Stop(t.Context()))
				if !slices.Equal(got, c.want) {
					t.Errorf("got  %q\nwant %q", got, c.want)
				}
			})
		})
	}
}

func TestLeadershipOutlivesTheStartTimeout(t *testing.T) {
	for _, last := range []fx.Option{fx.Options(), leaderfx.Campaign} {
		synctest.Test(t, func(t *testing.T) {
			var e *leader.Elector
			var term context.Context
			app := newApp(t, on(memstore.New()), fx.Populate(&e), fx.Invoke(func(lc fx.Lifecycle) {
				lc.Append(leaderfx.WhileLeader(e, func(ctx context.Context) error { term = ctx; <-ctx.Done(); return nil }))
			}), last)
			ctx, cancel := context.WithTimeout(t.Context(), app.StartTimeout())
			defer cancel()
			testenv.Must(t, app.Start(ctx))
			synctest.Wait()
			time.Sleep(10 * app.StartTimeout())
			if !e.IsLeader() || e.Stats().TermsBegun != 1 || term.Err() != nil {
				t.Errorf("%+v after %d terms; work: %v", e.Status(), e.Stats().TermsBegun, term.Err())
			}
			testenv.Must(t, app.Stop(t.Context()))
		})
	}
}

func TestCampaignHandsEveryElectionOverAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		var reports *leader.Elector
		app, main := start(t, on(store), leaderfx.Named("reports"), named("reports", &reports), leaderfx.Campaign)
		synctest.Wait()
		successors := []*leader.Elector{testenv.StartElector(t, store, "master"), testenv.StartElector(t, store, "reports")}
		slowToDrain(t, main, 4*time.Second)
		slowToDrain(t, reports, 4*time.Second)
		began := time.Now()
		testenv.Must(t, app.Stop(t.Context()))
		synctest.Wait()
		if took := time.Since(began); took != 4*time.Second || !successors[0].IsLeader() || !successors[1].IsLeader() {
			t.Errorf("after %v: %+v, %+v", took, successors[0].Status(), successors[1].Status())
		}
	})
}

func TestNodeThatFailsToStartNeverStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var e *leader.Elector
		failure := errors.New("port in use")
		app := newApp(t, on(memstore.New()), fx.Populate(&e), fx.Invoke(func(lc fx.Lifecycle) {
			lc.Append(fx.StartHook(func() error { time.Sleep(time.Second); return failure }))
		}), leaderfx.Campaign)
		if err := app.Start(t.Context()); !errors.Is(err, failure) || e.Stats().Requests != 0 || e.Status().Role != leader.RoleStopped {
			t.Errorf("%v; %+v", err, e.Stats())
		}
	})
}

func TestFailedCampaignStopsEveryElector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var main, reports *leader.Elector
		app := newApp(t, on(memstore.New()), leaderfx.Named("reports"), fx.Populate(&main), named("reports", &reports), leaderfx.Campaign)
		testenv.Must(t, reports.Stop(t.Context()))
		if err := app.Start(t.Context()); !errors.Is(err, leader.ErrStopped) || main.Status().Role != leader.RoleStopped {
			t.Errorf("%v; %+v", err, main.Status())
		}
	})
}

func TestFailedReleaseIsReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		app, e := start(t, on(store), leaderfx.Campaign)
		synctest.Wait()
		store.SetDown(true)
		err := app.Stop(t.Context())
		if want := e.Stop(t.Context()); want == nil || err == nil || err.Error() != want.Error() {
			t.Errorf("got %v, want %v", err, want)
		}
	})
}

func TestWhileLeaderRunsInEveryTermAndIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun, ended int
		app, e := start(t, on(memstore.New()), fx.Invoke(func(lc fx.Lifecycle, e *leader.Elector) {
			lc.Append(fx.StopHook(func() {
				if begun != 2 || ended != 2 {
					t.Errorf("%d runs begun and %d ended when the next hook stops, want 2", begun, ended)
				}
			}))
			lc.Append(leaderfx.WhileLeader(e, func(ctx context.Context) error {
				begun++
				<-ctx.Done()
				time.Sleep(time.Second)
				ended++
				return ctx.Err()
			}))
		}))
		synctest.Wait()
		testenv.Must(t, e.Resign(t.Context()))
		synctest.Wait()
		testenv.Must(t, app.Stop(t.Context()))
	})
}

func TestModuleIsLazyAndCampaignAsksForIt(t *testing.T) {
	for stands, last := range map[bool]fx.Option{false: fx.Options(), true: leaderfx.Campaign} {
		synctest.Test(t, func(t *testing.T) {
			store := memstore.New()
			app := newApp(t, on(store), last)
			testenv.Must(t, app.Start(t.Context()))
			observer := testenv.StartElector(t, store, "master", leader.WithObserveOnly())
			time.Sleep(time.Minute)
			if _, led := observer.Leader(); led != stands {
				t.Errorf("a leader: %v, want %v", led, stands)
			}
			testenv.Must(t, app.Stop(t.Context()))
		})
	}
}

func TestShardsStartAndStopWithTheApplication(t *testing.T) {
	for _, last := range []fx.Option{fx.Options(), leaderfx.Campaign} {
		synctest.Test(t, func(t *testing.T) {
			const shards = 8
			store := memstore.New()
			node := func(id string) (*fx.App, *atomic.Int64) {
				working := new(atomic.Int64)
				app := fx.New(fx.NopLogger, on(store), fx.Supply(leaderfx.Config{ID: id}, slog.New(slog.DiscardHandler)),
					leaderfx.Shards("tenants", shards),
					fx.Invoke(func(lc fx.Lifecycle, g *shard.Group) {
						if g.ID() != id || g.Name() != "tenants" {
							t.Errorf("the group is %q on node %q", g.Name(), g.ID())
						}
						lc.Append(leaderfx.WhileOwner(g, func(ctx context.Context, _ int) error {
							working.Add(1)
							defer working.Add(-1)
							<-ctx.Done()
							return nil
						}))
					}), last)
				testenv.Must(t, app.Start(t.Context()))
				return app, working
			}
			a, onA := node("a")
			b, onB := node("b")
			time.Sleep(time.Minute)
			if onA.Load() != shards/2 || onB.Load() != shards/2 {
				t.Errorf("the nodes work on %d and %d shards", onA.Load(), onB.Load())
			}
			testenv.Must(t, a.Stop(t.Context()))
			time.Sleep(time.Second) // well under a TTL
			if onA.Load() != 0 || onB.Load() != shards {
				t.Errorf("after a stop the nodes work on %d and %d shards", onA.Load(), onB.Load())
			}
			testenv.Must(t, b.Stop(t.Context()))
		})
	}
}

func TestWaitingForALeaderBeforeCampaignNamesTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := newApp(t, on(memstore.New()), fx.Invoke(func(lc fx.Lifecycle, e *leader.Elector) {
			lc.Append(fx.StartHook(func(ctx context.Context) error {
				_, err := e.WaitForLeader(ctx)
				return err
			}))
		}), leaderfx.Campaign)
		ctx, cancel := context.WithTimeout(t.Context(), app.StartTimeout())
		defer cancel()
		if err := app.Start(ctx); !errors.Is(err, leader.ErrNotStarted) || !strings.Contains(err.Error(), "Campaign") {
			t.Errorf("start-up failed with %v", err)
		}
	})
}
