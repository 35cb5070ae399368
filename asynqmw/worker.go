package asynqmw

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
)

const (
	// defaultPoll is asynq's default for TaskCheckInterval.
	defaultPoll = time.Second
	// maxLeaderPoll bounds the idle poll of the leader. A task that a follower has
	// fetched waits for that poll, and only one node makes it.
	maxLeaderPoll = 50 * time.Millisecond
	// emptyTime is how long a busy worker skips a queue that it found empty. That applies
	// only to the queues that a plain server would not have to ask.
	emptyTime = 10 * time.Millisecond
)

// A worker is an asynq server that knows of the election.
//
// asynq can neither choose among tasks, nor give one back without counting a failure.
// So the server reaches Redis through a [broker], which lets the worker decide where
// each fetch looks, and put a task back in the place of acknowledging it.
type worker struct {
	g       *Guard
	id      string
	handler asynq.Handler
	queues  int  // how many the server has
	shared  bool // whether it also fetches tasks that are not yet known to need the leader

	// Only the server's one fetching goroutine uses these.
	misses    int                  // empty queues in a row
	followed  bool                 // whether this node followed during any of those fetches
	lastEmpty map[string]time.Time // by queue

	returned sync.Map     // from a task's key to its *returnedTask, until asynq records the outcome
	held     atomic.Int64 // how many returned tasks asynq has yet to let go of
}

// A returnedTask is one that this node holds and will not finish.
type returnedTask struct {
	queue, id string
	rank      int64 // the leader takes the lowest first
}

// sources says where in a queue a fetch looks.
type sources struct {
	waiting bool // among the tasks that wait for the leader
	pending bool // among asynq's pending tasks
}

// startWorker serves the queues, each with its leader's queue, until Shutdown.
func (g *Guard) startWorker(handler asynq.Handler, queues map[string]int, shared bool) error {
	config := g.config
	config.Queues = map[string]int{}
	for name, priority := range queues {
		config.Queues[name] = priority
		config.Queues[g.QueueName(name)] = priority
	}
	config.TaskCheckInterval = time.Millisecond // the worker does the waiting
	if !shared {
		config.HealthCheckFunc = nil // another server calls it
	}
	w := &worker{g: g, id: rand.Text(), handler: handler, queues: len(config.Queues), shared: shared, lastEmpty: map[string]time.Time{}}
	server := asynq.NewServerFromRedisClient(broker{g.rdb, w}, config)
	if err := server.Start(w); err != nil {
		return fmt.Errorf("asynqmw: %w", err)
	}
	g.running.Go(func() {
		<-g.life.Done()
		server.Shutdown()
	})
	return nil
}

// fetch answers asynq's request for the next task of a queue. asynq asks each queue
// in turn, and starts again after any task or error.
func (w *worker) fetch(queue string, send func(sources) *redis.Cmd) *redis.Cmd {
	leads := w.g.e.IsLeader()
	reply := redis.NewCmdResult(nil, redis.Nil)
	if from := w.sources(queue, leads); from != (sources{}) {
		if reply = send(from); reply.Err() != redis.Nil { //nolint:errorlint // asynq compares it in this way
			w.misses, w.followed = 0, false
			return reply
		}
		w.lastEmpty[queue] = time.Now()
	}
	w.misses++
	w.followed = w.followed || !leads
	if w.misses == w.queues {
		w.idle()
		w.misses, w.followed = 0, false
		clear(w.lastEmpty)
	}
	return reply
}

func (w *worker) sources(queue string, leads bool) sources {
	// asynq tracks its tasks by ID, so it must let go of one before it gets it again.
	holds := w.held.Load() > 0
	if leads && w.g.config.StrictPriority && (holds || w.followed) {
		return sources{} // tasks that wait in a higher queue may have been passed over
	}
	leads = leads && !holds

	leaderQueue := w.g.isLeaderQueue(queue)
	switch {
	case w.shared && !leaderQueue:
		return sources{waiting: leads, pending: true}
	case !leads, !w.g.config.StrictPriority && time.Since(w.lastEmpty[queue]) < emptyTime:
		return sources{}
	}
	return sources{waiting: !leaderQueue, pending: leaderQueue}
}

// idle waits for the next poll, with asynq's jitter. Unlike asynq's own wait, it ends
// at once when this node begins to lead or to shut down.
func (w *worker) idle() {
	interval := w.g.config.TaskCheckInterval
	if interval <= 0 {
		interval = defaultPoll
	}
	if !w.followed {
		interval = min(interval, maxLeaderPoll)
	}
	ctx, cancel := context.WithTimeout(w.g.life, interval/2+mathrand.N(interval))
	defer cancel()
	if w.followed {
		for status := range w.g.e.Watch(ctx) {
			if status.Role == leader.RoleLeader {
				return
			}
		}
	}
	<-ctx.Done()
}

// A delivery is one call of a worker's handler. The context of the call carries it.
type delivery struct {
	w         *worker
	ctx       context.Context // asynq's, which ends at the latest once asynq has recorded the outcome
	queue, id string
}

type deliveryKey struct{ g *Guard }

// ProcessTask guards every task from a leader's queue, whatever its handler.
func (w *worker) ProcessTask(ctx context.Context, task *asynq.Task) error {
	d := &delivery{w: w, ctx: ctx}
	d.queue, _ = asynq.GetQueueName(ctx)
	d.id, _ = asynq.GetTaskID(ctx)
	// asynq records no outcome once its lease on a task has run out, so an earlier
	// delivery may have left a mark.
	w.returned.Delete(taskKey(d.queue, d.id))

	ctx = context.WithValue(ctx, deliveryKey{w.g}, d)
	if !w.g.isLeaderQueue(d.queue) {
		return w.handler.ProcessTask(ctx, task)
	}
	result, err := w.g.attempt(ctx, w.handler, task)
	if result != finished {
		return d.giveBack(result)
	}
	w.g.unlockMoved(ctx, task, err)
	return err
}

// giveBack marks the task to be put back when asynq comes to record its outcome. The
// mark outlasts the context, which may end between the handler's nil and asynq's
// acknowledgement. Without the mark, that would delete a task that never ran.
func (d *delivery) giveBack(result outcome) error {
	if err := d.ctx.Err(); err != nil {
		return err // asynq has given up on the call, and may have delivered the task again
	}
	task := &returnedTask{queue: d.queue, id: d.id}
	if result == refused {
		task.rank = time.Now().UnixMicro() // an interrupted task keeps the first place
	}
	d.w.returned.Store(taskKey(d.queue, d.id), task)
	d.w.held.Add(1)
	context.AfterFunc(d.ctx, func() { d.w.held.Add(-1) })
	return nil
}

// takeReturned returns the marked task whose key is among keys, if any, and removes
// the mark.
func (w *worker) takeReturned(keys []string) (*returnedTask, bool) {
	for _, key := range keys {
		if task, ok := w.returned.LoadAndDelete(key); ok {
			return task.(*returnedTask), true
		}
	}
	return nil, false
}

// putBack keeps trying while Redis is out of reach, which is the usual reason for a
// lost lease. ctx ends with asynq's lease on the task.
func (w *worker) putBack(ctx context.Context, task *returnedTask) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.g.life, func() {
		basics.Sleep(ctx, w.g.shutdownTimeout())
		cancel()
	})()
	report := w.g.warn("cannot put task " + task.id + " back yet")
	if err := basics.Retry(ctx, report, func() error { return w.sendPutBack(ctx, task) }); err != nil {
		w.g.warn("task " + task.id + " stays active until asynq recovers it")(err)
	}
}
