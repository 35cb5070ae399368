package leaderfx

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"go.uber.org/fx"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/shard"
)

// Campaign makes the node stand only after everything else has started, and hand
// over before anything stops. It covers what [Module], [Named] and [Shards] provide.
//
// List it last in [fx.New] itself. Inside an [fx.Module] it would come before the
// application's own invocations.
var Campaign = fx.Invoke(campaign)

type campaignParams struct {
	fx.In

	Lifecycle   fx.Lifecycle
	Candidacies []*candidacy `group:"leaderfx"`
}

func campaign(p campaignParams) error {
	if len(p.Candidacies) == 0 {
		return errors.New("leaderfx: Campaign found no elector: add fx.Provide(leaderfx.Module), and do not make it private")
	}
	for _, c := range p.Candidacies {
		if c.deferred {
			return errors.New("leaderfx: Campaign is listed twice: list it once, last")
		}
		c.deferred = true
	}
	p.Lifecycle.Append(fx.Hook{
		OnStart: func(context.Context) error {
			for _, c := range p.Candidacies {
				if err := c.candidate.Start(); err != nil {
					return err // the constructors' hooks stop those that have started
				}
			}
			return nil
		},
		// All drain at once, because the stop hooks share one timeout.
		OnStop: func(ctx context.Context) error {
			var stopping sync.WaitGroup
			errs := make([]error, len(p.Candidacies))
			for i, c := range p.Candidacies {
				stopping.Go(func() { errs[i] = c.stop(ctx) })
			}
			stopping.Wait()
			return errors.Join(errs...)
		},
	})
	return nil
}

// A candidate is a [leader.Elector] or a [shard.Group].
type candidate interface {
	Start() error
	Stop(ctx context.Context) error
}

// A candidacy is the life of one candidate, and of the store that was made for it.
type candidacy struct {
	candidate candidate
	store     leader.Store
	ownsStore bool
	deferred  bool // Campaign starts it
	stopped   atomic.Bool
}

func (c *candidacy) startUnlessDeferred() error {
	if c.deferred {
		return nil
	}
	return c.candidate.Start()
}

func (c *candidacy) stop(ctx context.Context) error {
	if c.stopped.Swap(true) {
		return nil
	}
	err := c.candidate.Stop(ctx)
	if ctx.Err() == nil {
		return errors.Join(err, c.closeStore())
	}
	// Time is up, but the release still needs the store once the work has returned.
	go func() {
		_ = c.candidate.Stop(context.Background()) // nobody is left to tell
		_ = c.closeStore()
	}()
	return err
}

func (c *candidacy) closeStore() error {
	if !c.ownsStore {
		return nil
	}
	return c.store.Close()
}

// WhileLeader returns a hook that runs fn once in every term of e, as
// [leader.Elector.WhileLeader] does, for as long as the application runs. Its stop
// function cancels fn and waits for it.
func WhileLeader(e *leader.Elector, fn func(context.Context) error) fx.Hook {
	if e == nil || fn == nil {
		return failingHook("leaderfx: WhileLeader needs an elector and a function, and one is nil")
	}
	return backgroundHook(func(ctx context.Context) error { return e.WhileLeader(ctx, fn) })
}

// WhileOwner is [WhileLeader] for [shard.Group.WhileOwner].
func WhileOwner(g *shard.Group, fn func(ctx context.Context, shard int) error) fx.Hook {
	if g == nil || fn == nil {
		return failingHook("leaderfx: WhileOwner needs a group and a function, and one is nil")
	}
	return backgroundHook(func(ctx context.Context) error { return g.WhileOwner(ctx, fn) })
}

func failingHook(message string) fx.Hook {
	return fx.Hook{OnStart: func(context.Context) error { return errors.New(message) }}
}

// backgroundHook runs loop from the start to the stop. The loop fails only when its context ends.
func backgroundHook(loop func(context.Context) error) fx.Hook {
	var cancel context.CancelFunc
	var done chan struct{}
	return fx.Hook{
		OnStart: func(context.Context) error {
			var life context.Context // outlasts the start-up context
			life, cancel = context.WithCancel(context.Background())
			done = make(chan struct{})
			go func(done chan<- struct{}) {
				defer close(done)
				_ = loop(life)
			}(done)
			return nil
		},
		OnStop: func(ctx context.Context) error {
			cancel()
			select {
			case <-done:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		},
	}
}
