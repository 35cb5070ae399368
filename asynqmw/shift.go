package asynqmw

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
)

const (
	// maxPoll bounds the idle poll of the leader's queues. A moved task waits for
	// that poll, and so does the return of an interrupted one. Only one node polls.
	maxPoll = 50 * time.Millisecond
	// maxChore bounds the intervals at which retries are released and expired
	// results deleted. asynq waits one interval first, and a term may be short.
	maxChore = time.Second
	// unwindTime is how long cancelled handlers have to report success after all,
	// once a parked task can wait no longer.
	unwindTime = 100 * time.Millisecond
	// returnTime is how long before its timeout a parked task is put back.
	returnTime = time.Second

	// These two are asynq's.
	taskLease              = 30 * time.Second
	defaultShutdownTimeout = 8 * time.Second
)

// A shift is the asynq server of one term, on the leader's queues.
//
// asynq has one way to put a task back without counting a failure: shutting down
// while its handler runs. So a task that cannot run is parked in the handler, and
// the server is shut down as soon as only parked tasks are left.
type shift struct {
	g       *Guard
	handler asynq.Handler
	work    context.Context // a unit of work that lasts as long as the shift

	parked atomic.Bool // whether any task is

	mu      sync.Mutex
	busy    int // tasks that asynq has not yet acknowledged, and that are not parked
	ending  bool
	closed  context.Context // ends when no more tasks may start
	closeUp context.CancelFunc
}

// serve runs a shift until term ends and the tasks under way have finished. The
// handover waits for that, and not for the server to shut down.
func (g *Guard) serve(term context.Context, handler asynq.Handler) error {
	err := g.e.Do(context.WithoutCancel(term), func(work context.Context) error {
		s := &shift{g: g, handler: handler, work: work}
		s.closed, s.closeUp = context.WithCancel(context.Background())
		server := asynq.NewServerFromRedisClient(g.rdb, shiftConfig(g.config))
		if err := server.Start(s); err != nil {
			return fmt.Errorf("asynqmw: serving the leader's queues: %w", err)
		}
		<-term.Done()

		patience, giveUp := g.patience()
		context.AfterFunc(patience, s.closeUp)
		g.running.Go(func() {
			defer giveUp()
			server.Stop()
			<-work.Done()
			basics.Sleep(s.closed, g.e.Status().TTL) // as long as the elector waits for cancelled work
			s.closeUp()
			s.awaitRedis(patience)
			server.Shutdown()
		})
		s.update(func() { s.ending = true })
		select {
		case <-s.closed.Done():
		case <-work.Done():
		}
		return nil
	})
	if errors.Is(err, leader.ErrNotLeader) {
		return nil
	}
	return err
}

// patience returns a context that ends one ShutdownTimeout after the guard's life.
func (g *Guard) patience() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	g.running.Go(func() {
		defer cancel()
		select {
		case <-g.life.Done():
			basics.Sleep(ctx, cmp.Or(g.config.ShutdownTimeout, defaultShutdownTimeout))
		case <-ctx.Done():
		}
	})
	return ctx, cancel
}

// ProcessTask runs a task in the shift's term, or parks it.
func (s *shift) ProcessTask(ctx context.Context, task *asynq.Task) error {
	var admitted bool
	s.update(func() {
		admitted = s.closed.Err() == nil
		s.busy++
	})
	leave := func() { s.update(func() { s.busy-- }) }
	// asynq ends ctx once it has recorded the result. To leave any earlier would
	// let the shutdown put a finished task back.
	stay := context.AfterFunc(ctx, leave)
	if admitted {
		// A task that was fetched just as the drain began joins it. If it were
		// parked until the others finish, its timeout could run out.
		if result, err := s.g.attempt(withWork{ctx, s.work}, s.handler, task); result == finished {
			return err
		}
	}
	s.parked.Store(true)
	if stay() {
		leave()
	}
	s.park(ctx)
	return ctx.Err()
}

// park holds a task until asynq has put it back. That puts back running tasks too,
// which may yet succeed. So it waits for them, but only while no other node can
// lead, and not until its own timeout would cost it a retry.
func (s *shift) park(ctx context.Context) {
	deadline, _ := ctx.Deadline() // asynq always sets one
	wait, cancel := context.WithDeadline(s.closed, deadline.Add(-returnTime))
	defer cancel()
	for status := range s.g.e.Watch(wait) {
		if status.Role != leader.RoleDraining {
			break
		}
	}
	if ctx.Err() == nil {
		basics.Sleep(s.closed, unwindTime)
		s.closeUp()
	}
	<-ctx.Done()
}

func (s *shift) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if change(); s.ending && s.busy == 0 {
		s.closeUp()
	}
}

// awaitRedis holds back the shutdown, which tries only once to put tasks back,
// while Redis is out of reach. That is the usual reason for a lost lease.
func (s *shift) awaitRedis(ctx context.Context) {
	var busy bool
	s.update(func() { busy = s.busy > 0 })
	if !busy && !s.parked.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, taskLease)
	defer cancel()
	report := s.g.warn("cannot put interrupted tasks back yet")
	_ = basics.Retry(ctx, report, func() error { return s.g.rdb.Ping(ctx).Err() }) // failing that, asynq recovers them
}

// withWork is a task's context that also counts as part of running work.
type withWork struct {
	context.Context
	work context.Context
}

func (c withWork) Value(key any) any {
	if v := c.Context.Value(key); v != nil {
		return v
	}
	return c.work.Value(key)
}

func shiftConfig(c asynq.Config) asynq.Config {
	atMost := func(d, limit time.Duration) time.Duration {
		if d <= 0 {
			return limit
		}
		return min(d, limit)
	}
	c.TaskCheckInterval = atMost(c.TaskCheckInterval, maxPoll)
	c.DelayedTaskCheckInterval = atMost(c.DelayedTaskCheckInterval, maxChore)
	c.JanitorInterval = atMost(c.JanitorInterval, maxChore)
	c.ShutdownTimeout = time.Nanosecond // the shift has done the waiting
	return c
}

// checkConfig refuses what would make asynq panic when a term begins.
func checkConfig(c asynq.Config) error {
	switch {
	case c.GroupGracePeriod != 0 && c.GroupGracePeriod < time.Second:
		return fmt.Errorf("asynqmw: GroupGracePeriod is %v, but asynq needs at least 1s", c.GroupGracePeriod)
	case c.LogLevel < 0 || c.LogLevel > asynq.FatalLevel:
		return fmt.Errorf("asynqmw: LogLevel %d is not one of asynq's levels", c.LogLevel)
	}
	return nil
}
