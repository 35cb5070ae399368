package httpmw

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/leader"
)

const (
	// The pause between two tries doubles within these bounds. A change in the election ends it.
	shortestPause = 5 * time.Millisecond
	longestPause  = 250 * time.Millisecond

	fullLogInterval = 10 * time.Second
)

// A waitLimit bounds the number of requests that are held.
type waitLimit struct {
	limit    int64
	waiting  atomic.Int64
	loggedAt atomic.Int64 // in Unix nanoseconds
}

// A request is one that this node could not admit at once, and may have to hold.
type request struct {
	guard   *Guard
	elector *leader.Elector
	w       http.ResponseWriter
	r       *http.Request // a copy
	body    requestBody
	began   time.Time
	limit   *waitLimit
	backoff time.Duration

	failure error // why the last attempt did not reach the leader
	// The version of HTTP over which the leader refused the empty body that confirms a
	// bodiless request, or zero.
	framingRefusedOver int

	mu          sync.Mutex
	changes     <-chan leader.Status // not nil while the request counts against the limit
	unwatch     context.CancelFunc
	readTimeout time.Duration // the server's, while it is suspended
}

func (g *Guard) newRequest(w http.ResponseWriter, r *http.Request, e *leader.Elector, limit *waitLimit) *request {
	return &request{guard: g, elector: e, w: w, r: r.WithContext(r.Context()), began: time.Now(), limit: limit}
}

func (q *request) server() *http.Server {
	if s, ok := q.r.Context().Value(http.ServerContextKey).(*http.Server); ok {
		return s
	}
	return new(http.Server)
}

// timeLeft returns how much longer the request may be held.
func (q *request) timeLeft() time.Duration {
	wait := q.guard.maxWait
	if wait < 0 {
		wait = max(q.elector.DrainTimeout(), defaultDrain)
		wait = max(wait, wait+2*q.elector.Status().TTL) // The sum can overflow.
	}
	// A request that ran after the server's deadline could not be answered.
	if timeout := q.server().WriteTimeout; timeout > 0 {
		wait = min(wait, timeout/10*9)
	}
	return wait - time.Since(q.began)
}

// pause holds the request until another try is worth it, and reports whether there
// is to be one. The first pause is no wait, as Watch begins with the current status.
func (q *request) pause() bool {
	left := q.timeLeft()
	if left <= 0 {
		return false
	}
	changes := q.startWaiting()
	if changes == nil {
		return false
	}
	q.suspendReadTimeout()
	q.backoff = min(max(2*q.backoff, shortestPause), longestPause)
	timer := time.After(min(q.backoff, left))
	select {
	case _, open := <-changes:
		if !open && q.r.Context().Err() == nil {
			<-timer // The elector has stopped.
		}
	case <-timer:
	}
	return q.r.Context().Err() == nil
}

// startWaiting counts the request against the limit, and returns the election's
// changes. It returns nil if the limit is reached.
func (q *request) startWaiting() <-chan leader.Status {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.changes != nil {
		return q.changes
	}
	if q.limit.waiting.Add(1) > q.limit.limit {
		q.limit.waiting.Add(-1)
		now, last := time.Now().UnixNano(), q.limit.loggedAt.Load()
		if time.Duration(now-last).Abs() > fullLogInterval && q.limit.loggedAt.CompareAndSwap(last, now) {
			q.guard.logger.Warn("refusing requests, because too many already wait for a leader: see WithMaxWaiting",
				"election", q.elector.Name(), "limit", q.limit.limit)
		}
		return nil
	}
	ctx, cancel := context.WithCancel(q.r.Context())
	q.changes, q.unwatch = q.elector.Watch(ctx), cancel
	return q.changes
}

// suspendReadTimeout keeps the time of the hold from being charged to the client,
// whose body nobody reads meanwhile.
func (q *request) suspendReadTimeout() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if timeout := q.server().ReadTimeout; timeout > 0 && q.readTimeout == 0 && q.body.arriving(q.r) {
		q.readTimeout = timeout
		setReadDeadline(q.w, time.Time{})
	}
}

// stopWaiting ends the hold. A later pause takes it up again.
func (q *request) stopWaiting() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.changes != nil {
		q.limit.waiting.Add(-1)
		q.unwatch()
		q.changes = nil
	}
	// A deadline that is set after the body has ended would cancel the request.
	if q.readTimeout > 0 && !q.body.ended.Load() {
		setReadDeadline(q.w, time.Now().Add(q.readTimeout))
	}
	q.readTimeout = 0
}

// after calls f in a goroutine once d has passed, so that a quick request needs none.
// Stop prevents the call, or else cancels its context and waits for it.
func after(d time.Duration, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Add(1)
	timer := time.AfterFunc(d, func() {
		defer running.Done()
		f(ctx)
	})
	return func() {
		cancel()
		if timer.Stop() {
			running.Done()
		}
		running.Wait()
	}
}
