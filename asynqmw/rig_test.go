package asynqmw_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/asynqmw"
	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

func TestMain(m *testing.M) {
	if plan := os.Getenv(crashVariable); plan != "" {
		crashingNode(plan)
	}
	leaks.Main(m)
}

var quiet = slog.New(slog.DiscardHandler)

// A rig has its queues on a real Redis, and its election in memory, where faults
// can be aimed.
type rig struct {
	tb        testing.TB
	addr      string
	rdb       redis.UniversalClient
	store     *memstore.Store
	client    *asynq.Client
	inspector *asynq.Inspector
	config    asynq.Config
	failures  list[error] // what the ErrorHandler was told
	newServer bool        // whether nodes use NewServer, or New beside a server of their own
}

func newServerRig(tb testing.TB) *rig {
	r := newRig(tb)
	r.newServer = true
	return r
}

// bothWays runs a test with NewServer and with New.
func bothWays(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for name, makeRig := range map[string]func(testing.TB) *rig{"NewServer": newServerRig, "New": newRig} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, makeRig(t))
		})
	}
}

func newRig(tb testing.TB) *rig {
	server := testenv.StartRedis(tb)
	r := rigOn(tb, server.Client())
	r.addr = server.Addr
	return r
}

func rigOn(tb testing.TB, rdb redis.UniversalClient) *rig {
	r := &rig{tb: tb, rdb: rdb, store: memstore.New(), client: asynq.NewClientFromRedisClient(rdb), inspector: asynq.NewInspectorFromRedisClient(rdb)}
	r.config = asynq.Config{
		Concurrency:              4,
		LogLevel:                 asynq.FatalLevel,
		TaskCheckInterval:        20 * time.Millisecond,
		DelayedTaskCheckInterval: 20 * time.Millisecond,
		RetryDelayFunc:           func(int, error, *asynq.Task) time.Duration { return 0 },
		ErrorHandler:             asynq.ErrorHandlerFunc(func(_ context.Context, _ *asynq.Task, err error) { r.failures.add(err) }),
	}
	return r
}

// connect returns a further client.
func (r *rig) connect(addr string, hooks ...redis.Hook) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	testenv.CloseLater(r.tb, rdb)
	for _, hook := range hooks {
		rdb.AddHook(hook)
	}
	return rdb
}

// shortLease is for a leader whose lease is meant to run out. No other lease can.
var shortLease = leader.WithTTL(2 * time.Second)

func (r *rig) elector(id string, opts ...leader.Option) *leader.Elector {
	defaults := []leader.Option{leader.WithID(id), leader.WithTTL(time.Minute), leader.WithDrainTimeout(testenv.Patience), leader.WithLogger(quiet)}
	return testenv.StartElector(r.tb, r.store, "jobs", append(defaults, opts...)...)
}

// A guard is a Guard or a Server.
type guard interface {
	Start(asynq.Handler) error
	Shutdown()
	Only(asynq.Handler) asynq.Handler
	Queue(name string) asynq.Option
	QueueName(name string) string
}

// A node is one replica. Its guard is started, and its own server is not.
type node struct {
	*leader.Elector
	rig   *rig
	rdb   redis.UniversalClient
	guard guard
	mux   *asynq.ServeMux
}

func (r *rig) node(e *leader.Elector, rdb redis.UniversalClient, h asynq.HandlerFunc) *node {
	n := &node{Elector: e, rig: r, rdb: rdb, guard: asynqmw.New(e, rdb, r.config), mux: asynq.NewServeMux()}
	if r.newServer {
		n.guard = asynqmw.NewServer(e, rdb, r.config)
	}
	n.mux.Handle("job", n.guard.Only(h))
	testenv.Must(r.tb, n.guard.Start(n.mux))
	r.tb.Cleanup(n.guard.Shutdown)
	return n
}

func (r *rig) leader(h asynq.HandlerFunc, opts ...leader.Option) *node {
	n := r.node(r.elector("leader", opts...), r.rdb, h)
	testenv.Leads(r.tb, n.Elector)
	return n
}

// follower returns a node that never leads.
func (r *rig) follower(rdb redis.UniversalClient) *node {
	return r.node(r.elector("follower", leader.WithObserveOnly()), rdb, func(context.Context, *asynq.Task) error {
		r.tb.Error("a task ran on a follower")
		return nil
	})
}

// successor returns a node that is next in line after head.
func (r *rig) successor(head *node, h asynq.HandlerFunc) *node {
	n := r.node(r.elector("successor"), r.rdb, h)
	testenv.Follows(r.tb, n.Elector, head.Elector)
	return n
}

// taskInfo finds a task also if it was moved.
func (n *node) taskInfo(queue, id string) (*asynq.TaskInfo, error) {
	if g, moves := n.guard.(*asynqmw.Guard); moves {
		return g.TaskInfo(queue, id)
	}
	return n.rig.inspector.GetTaskInfo(queue, id)
}

// serve starts the node's own server, if it needs one.
func (n *node) serve() *node {
	if !n.rig.newServer {
		n.rig.serve(n.rdb, n.mux)
	}
	return n
}

func (r *rig) serve(rdb redis.UniversalClient, h asynq.Handler) *asynq.Server {
	server := asynq.NewServerFromRedisClient(rdb, r.config)
	testenv.Must(r.tb, server.Start(h))
	r.tb.Cleanup(server.Shutdown)
	return server
}

func (r *rig) enqueue(payload string, opts ...asynq.Option) *asynq.TaskInfo {
	r.tb.Helper()
	info, err := r.client.Enqueue(asynq.NewTask("job", []byte(payload), asynq.MaxRetry(0)), opts...)
	testenv.Must(r.tb, err)
	return info
}

// await waits until the task is in the given state.
func (r *rig) await(queue, id string, state asynq.TaskState) (info *asynq.TaskInfo) {
	r.tb.Helper()
	testenv.Eventually(r.tb, fmt.Sprintf("%s in %s to be %v", id, queue, state), func() bool {
		info, _ = r.inspector.GetTaskInfo(queue, id)
		return info != nil && info.State == state
	})
	return info
}

// awaitSize waits until a queue holds n tasks, not counting completed ones.
func (r *rig) awaitSize(queue string, n int) {
	r.tb.Helper()
	testenv.Eventually(r.tb, fmt.Sprintf("%d tasks in %s", n, queue), func() bool {
		info, err := r.inspector.GetQueueInfo(queue)
		return err == nil && info.Size-info.Completed == n
	})
}

// awaitLeader waits until a follower has handed the task on, and has let go of it.
func (r *rig) awaitLeader(task *asynq.TaskInfo) {
	r.tb.Helper()
	if r.newServer {
		r.await(task.Queue, task.ID, asynq.TaskStateScheduled)
		return
	}
	r.await("leader.v1:jobs:"+task.Queue, task.ID, asynq.TaskStatePending)
	r.awaitSize(task.Queue, 0)
}

// try is enqueue for a task that may be refused.
func (r *rig) try(payload string, opts ...asynq.Option) error {
	_, err := r.client.Enqueue(asynq.NewTask("job", []byte(payload), asynq.MaxRetry(0)), opts...)
	return err
}

func (r *rig) wantNoFailures() {
	r.tb.Helper()
	if errs := r.failures.all(); len(errs) > 0 {
		r.tb.Errorf("the ErrorHandler was called %d times, first with: %v", len(errs), errs[0])
	}
}

// A list collects values from many goroutines.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(v T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, v)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

func (l *list[T]) await(tb testing.TB, n int) []T {
	tb.Helper()
	testenv.Eventually(tb, fmt.Sprintf("%d of %T", n, *new(T)), func() bool { return len(l.all()) >= n })
	return l.all()
}

// A run is one call of a handler.
type run struct {
	payload, id, queue string
	token              int64
	retried            int
}

type runs struct{ list[run] }

func (l *runs) record(ctx context.Context, task *asynq.Task) error {
	r := run{payload: string(task.Payload())}
	r.id, _ = asynq.GetTaskID(ctx)
	r.queue, _ = asynq.GetQueueName(ctx)
	r.token, _ = leader.Token(ctx)
	r.retried, _ = asynq.GetRetryCount(ctx)
	l.add(r)
	return nil
}

func (l *runs) payloads() (payloads []string) {
	for _, r := range l.all() {
		payloads = append(payloads, r.payload)
	}
	return payloads
}

// block records the run, and fails when it is cancelled.
func (l *runs) block(ctx context.Context, task *asynq.Task) error {
	_ = l.record(ctx, task)
	<-ctx.Done()
	return ctx.Err()
}

// A tap is a hook that takes over the commands that mention some text.
type tap struct {
	text   string
	handle func(send func() error) error
}

func (tap) DialHook(next redis.DialHook) redis.DialHook                                  { return next }
func (tap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook { return next }

func (t tap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if !strings.Contains(fmt.Sprint(cmd.Args()...), t.text) {
			return next(ctx, cmd)
		}
		return t.handle(func() error { return next(ctx, cmd) })
	}
}

func want[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(tb testing.TB, err error, text string) {
	tb.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		tb.Errorf("got error %v, want one that says %q", err, text)
	}
}
