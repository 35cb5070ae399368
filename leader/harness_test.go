package leader_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

func TestMain(m *testing.M) { leaks.Main(m) }

const (
	ttl      = 3 * time.Second
	interval = time.Second
	lease    = ttl - ttl/20
	tick     = time.Nanosecond
)

var errInjected = errors.New("injected fault")

// A world is one election on fake time.
type world struct {
	*testing.T
	store *memstore.Store
	began time.Time
}

func onFakeTime(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) { test(&world{t, memstore.New(), time.Now()}) })
}

// at moves to the given time since the world began.
func (w *world) at(d time.Duration) { w.pass(time.Until(w.began.Add(d))) }

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) want(ok bool, what string) {
	w.Helper()
	if !ok {
		w.Fatalf("at %v: want %s", time.Since(w.began), what)
	}
}

// wantLeader fails unless, of the nodes, exactly head leads; head may be nil.
func (w *world) wantLeader(head *node, others ...*node) {
	w.Helper()
	synctest.Wait()
	if head != nil {
		w.want(head.IsLeader(), head.ID()+" to lead")
	}
	for _, n := range others {
		w.want(!n.IsLeader(), n.ID()+" not to lead")
	}
}

// A node is an Elector with a wire to the store that a test can tamper with.
type node struct {
	*leader.Elector
	leader.Store
	wallStep, monoStep atomic.Int64
	requests           atomic.Int64
	noLine             bool // the store refuses to keep one

	mu       sync.Mutex
	listener leader.Listener
	wire     wire
	log      strings.Builder
}

// A wire carries one request, which takes effect when it calls apply.
type wire func(ctx context.Context, op string, apply func() (leader.Snapshot, error)) (leader.Snapshot, error)

func (w *world) node(id string, opts ...leader.Option) *node {
	w.Helper()
	n := &node{Store: w.store}
	clock := leader.TestClock{
		At: func(t time.Time) (mono, wall time.Duration) {
			return t.Sub(w.began) + time.Duration(n.monoStep.Load()), time.Duration(t.UnixNano() + n.wallStep.Load())
		},
		AfterFunc: func(d time.Duration, f func()) leader.Timer { return time.AfterFunc(d, f) },
	}
	var err error
	n.Elector, err = leader.New(n, "test", append([]leader.Option{
		leader.WithID(id), leader.WithTTL(ttl), leader.WithClock(clock), leader.WithLogger(slog.New(slog.NewTextHandler(n, nil))),
	}, opts...)...)
	w.must(err)
	w.Cleanup(func() { _ = n.Stop(context.Background()) })
	return n
}

func (w *world) start(id string, opts ...leader.Option) *node {
	w.Helper()
	return w.run(w.node(id, opts...))
}

func (w *world) run(n *node) *node {
	w.Helper()
	w.must(n.Start())
	synctest.Wait()
	return n
}

func (n *node) token() int64 { return n.Status().Leader.Token }

func (n *node) tamper(w wire) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.wire = w
}

func (n *node) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(p)
}

// logged counts the occurrences of text in the node's log.
func (n *node) logged(text string) int {
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Count(n.log.String(), text)
}

func (n *node) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	n.listener = l
	s, err := n.Store.Join(name, c, l)
	return wiredSession{s, n}, err
}

type wiredSession struct {
	leader.Session
	node *node
}

func (s wiredSession) send(ctx context.Context, op string, apply func() (leader.Snapshot, error)) (leader.Snapshot, error) {
	s.node.requests.Add(1)
	s.node.mu.Lock()
	wire := s.node.wire
	s.node.mu.Unlock()
	if wire == nil {
		return apply()
	}
	return wire(ctx, op, apply)
}

func (s wiredSession) Line(ctx context.Context) ([]leader.Candidate, error) {
	if s.node.noLine {
		return nil, errors.ErrUnsupported
	}
	return s.Session.Line(ctx)
}

func (s wiredSession) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	r.Standing = r.Standing && !s.node.noLine
	return s.send(ctx, "read", func() (leader.Snapshot, error) { return s.Session.Read(context.Background(), r) })
}

func (s wiredSession) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	return s.send(ctx, "swap", func() (leader.Snapshot, error) { return s.Session.Swap(context.Background(), r, version, token) })
}

func (s wiredSession) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	return s.send(ctx, "release", func() (leader.Snapshot, error) { return s.Session.Release(context.Background(), r, h) })
}

// edit is a wire that changes each reply.
func edit(change func(op string, s *leader.Snapshot) error) wire {
	return func(_ context.Context, op string, apply func() (leader.Snapshot, error)) (leader.Snapshot, error) {
		s, err := apply()
		if err == nil {
			err = change(op, &s)
		}
		return s, err
	}
}

// A job is a unit of work that runs until the test ends it.
type job struct {
	ctx    context.Context
	end    chan error
	result chan error
}

func (w *world) work(n *node) *job {
	w.Helper()
	j := &job{end: make(chan error), result: make(chan error, 1)}
	go func() {
		j.result <- n.Do(context.Background(), func(ctx context.Context) error {
			j.ctx = ctx
			return <-j.end
		})
	}()
	synctest.Wait()
	w.want(j.ctx != nil, "the work to be admitted")
	return j
}

func (j *job) finish(err error) error {
	j.end <- err
	synctest.Wait()
	return <-j.result
}

// background runs f, and returns where its result will be.
func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	synctest.Wait()
	return result
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func mentions(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }
