package httpmw

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/leader"
)

// The pause between two tries, unless the election changes first.
const (
	shortestPause = 5 * time.Millisecond
	longestPause  = 250 * time.Millisecond
)

// A room bounds the number of requests that wait.
type room struct {
	limit int64
	taken atomic.Int64
}

// A hold is one request's wait for a leader.
type hold struct {
	guard  *Guard
	ctx    context.Context
	began  time.Time
	room   *room
	inside atomic.Bool

	changes <-chan leader.Status
	unwatch context.CancelFunc
	backoff time.Duration
}

func (g *Guard) newHold(r *http.Request, in *room) hold {
	return hold{guard: g, ctx: r.Context(), began: time.Now(), room: in}
}

func (h *hold) limit() time.Duration {
	limit := h.guard.maxWait
	if limit < 0 {
		limit = 2*h.guard.elector.Status().TTL + defaultDrain
	}
	// A request that ran after the server's deadline could not be answered.
	if s, ok := h.ctx.Value(http.ServerContextKey).(*http.Server); ok && s.WriteTimeout > 0 {
		limit = min(limit, s.WriteTimeout/10*9)
	}
	return limit
}

func (h *hold) left() time.Duration { return h.limit() - time.Since(h.began) }

// enter takes a place in the room, unless the request has one.
func (h *hold) enter() bool {
	if h.inside.Load() {
		return true
	}
	if h.room.taken.Add(1) > h.room.limit {
		h.room.taken.Add(-1)
		return false
	}
	h.inside.Store(true)
	return true
}

// vacate gives up the place in the room.
func (h *hold) vacate() {
	if h.inside.Swap(false) {
		h.room.taken.Add(-1)
	}
}

// leave ends the wait. A later pause takes it up again.
func (h *hold) leave() {
	h.vacate()
	if h.changes != nil {
		h.unwatch()
		h.changes = nil
	}
}

// pause waits until another try is worth it, and reports whether there is to be
// one. The first pause returns at once, as Watch begins with the current status.
func (h *hold) pause() bool {
	if h.left() <= 0 || !h.enter() {
		return false
	}
	if h.changes == nil {
		var ctx context.Context
		ctx, h.unwatch = context.WithCancel(h.ctx)
		h.changes = h.guard.elector.Watch(ctx)
	}
	h.backoff = min(max(2*h.backoff, shortestPause), longestPause)
	timer := time.After(min(h.backoff, h.left()))
	select {
	case _, open := <-h.changes:
		if !open && h.ctx.Err() == nil {
			<-timer // the elector has stopped
		}
	case <-timer:
	}
	return h.ctx.Err() == nil
}
