package asynqmw

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
)

// ErrNotStarted is the error of a task that reached [Guard.Only] before [Guard.Start].
var ErrNotStarted = errors.New("asynqmw: the guard was never started, so nothing would serve the leader's queues: call Guard.Start before you start the asynq server")

// A Guard keeps tasks to the leader of one election. It is safe for concurrent use.
type Guard struct {
	service
	config      asynq.Config // with only the queues that asynq would serve
	shared      bool         // whether it belongs to a Server, and so fetches every task
	queuePrefix string       // of the leader's queues
	client      *asynq.Client
	inspector   *asynq.Inspector

	logNotStarted sync.Once
	leaderVersion leaderVersion
}

// New returns a Guard for the handlers of an asynq.Server that you run yourself. If
// you are free to choose, [NewServer] is simpler, and changes less about a task. New
// does no I/O, and never closes rdb, which must reach the Redis database that holds
// your asynq queues.
//
// Pass the config of your server. A follower moves each guarded task to the leader's
// side of its queue, which the leader serves under that config, with Concurrency
// further workers.
func New(e *leader.Elector, rdb redis.UniversalClient, config asynq.Config) *Guard {
	config.Queues = validQueues(config)
	g := &Guard{
		config:    config,
		client:    asynq.NewClientFromRedisClient(rdb),
		inspector: asynq.NewInspectorFromRedisClient(everyQueueListed{rdb}),
	}
	g.init(e, rdb)
	g.queuePrefix = scoped(queuePrefix, g.election, "")
	return g
}

// Start serves the leader's queues with handler, usually your mux, whenever this
// node leads. It returns at once. Call it before you start your own server.
func (g *Guard) Start(handler asynq.Handler) error {
	if isNil(handler) {
		return errors.New("asynqmw: the handler is nil: pass your mux")
	}
	// asynq would panic on these.
	switch c := g.config; {
	case c.GroupGracePeriod != 0 && c.GroupGracePeriod < time.Second:
		return fmt.Errorf("asynqmw: GroupGracePeriod is %v, but asynq needs at least 1s", c.GroupGracePeriod)
	case c.LogLevel < 0 || c.LogLevel > asynq.FatalLevel:
		return fmt.Errorf("asynqmw: LogLevel %d is not one of asynq's levels", c.LogLevel)
	}
	return g.start(func() error {
		g.running.Go(func() { g.discover(handler) })
		return g.startWorker(handler, g.config.Queues, g.shared)
	})
}

// Shutdown stops serving the leader's queues for good. Tasks from them get the
// config's ShutdownTimeout to finish, and then go back to their queue. Call it
// before the process exits and before rdb is closed; calling it again is harmless.
//
// [Guard.Only] goes on working, so your own server may stop before or after.
// Shutdown does not resign: while this node leads, the leader's queues wait.
func (g *Guard) Shutdown() { g.shutdown() }

func (g *Guard) shutdownTimeout() time.Duration {
	return cmp.Or(g.config.ShutdownTimeout, 8*time.Second) // asynq's default
}

// Only is an asynq.MiddlewareFunc. On the leader it runs next as a unit of work, as
// [leader.Elector.Do] does. A follower hands the task on to the leader, which uses up
// no retry. Only panics if next is nil.
//
// A task is also handed on if next fails after the end of the term cancelled it,
// unless the error is asynq.SkipRetry or asynq.RevokeTask. A handler that gives up
// on a cancelled context must return an error: nil means that the task is done.
func (g *Guard) Only(next asynq.Handler) asynq.Handler {
	mustNotBeNil(next)
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if !g.started.Load() {
			g.logNotStarted.Do(func() { g.log(asynq.ErrorLevel, ErrNotStarted.Error()) })
			return ErrNotStarted
		}
		if g.wouldOvertake(ctx) {
			return g.move(ctx)
		}
		result, err := g.attempt(ctx, next, task)
		if result == finished || g.within(ctx) {
			return err
		}
		return g.handOn(ctx, result)
	})
}

// OnlyOrDrop is like [Guard.Only], but a follower discards the task. It is for
// queues that are private to one node, where each node gets a copy of each task.
// On a shared queue it loses tasks. It needs no [Guard.Start].
func (g *Guard) OnlyOrDrop(next asynq.Handler) asynq.Handler {
	mustNotBeNil(next)
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if g.e == nil {
			return g.invalid
		}
		result, err := g.attempt(ctx, next, task)
		if result == refused && !g.within(ctx) {
			return nil
		}
		return err
	})
}

func isNil(h asynq.Handler) bool {
	fn, isFunc := h.(asynq.HandlerFunc)
	return basics.IsNil(h) || isFunc && fn == nil
}

func mustNotBeNil(h asynq.Handler) {
	if isNil(h) {
		panic("asynqmw: the handler to guard is nil")
	}
}

// An outcome says how far a task got on this node.
type outcome int

const (
	refused     outcome = iota // the handler never ran
	interrupted                // it failed after the term had cancelled it
	finished                   // its result stands
)

// attempt runs h as a unit of work. It watches what happens instead of reading the
// error, since a handler may pass on ErrLeadershipLost from another election.
func (g *Guard) attempt(ctx context.Context, h asynq.Handler, task *asynq.Task) (result outcome, err error) {
	refusal := g.e.Do(ctx, func(work context.Context) error {
		err = h.ProcessTask(context.WithValue(work, attemptKey{g}, task), task)
		result = finished
		isVerdict := err == nil || errors.Is(err, asynq.SkipRetry) || errors.Is(err, asynq.RevokeTask)
		if !isVerdict && work.Err() != nil && ctx.Err() == nil {
			result = interrupted
		}
		return nil
	})
	if result == refused {
		return refused, refusal
	}
	return result, err
}

type attemptKey struct{ g *Guard }

// within reports whether ctx belongs to an attempt further out, which then is the
// one to hand the task on.
func (g *Guard) within(ctx context.Context) bool { return ctx.Value(attemptKey{g}) != nil }

// handOn leaves the task of ctx to the leader. One of our workers puts it back in its
// queue. From any other server it has to be moved.
func (g *Guard) handOn(ctx context.Context, result outcome) error {
	d, ours := ctx.Value(deliveryKey{g}).(*delivery)
	if !ours || !g.isLeaderQueue(d.queue) && g.leaderIsVersion1() {
		return g.move(ctx)
	}
	return d.giveBack(result)
}

// warn returns a function that logs an error as a warning.
func (g *Guard) warn(what string) func(error) {
	return func(err error) { g.log(asynq.WarnLevel, fmt.Sprintf("asynqmw: %s: %v", what, err)) }
}

// log writes a warning or an error where asynq would.
func (g *Guard) log(level asynq.LogLevel, message string) {
	switch logger := g.config.Logger; {
	case level < g.config.LogLevel:
	case logger != nil && level == asynq.ErrorLevel:
		logger.Error(message)
	case logger != nil:
		logger.Warn(message)
	case level == asynq.ErrorLevel:
		slog.Error(message)
	default:
		slog.Warn(message)
	}
}
