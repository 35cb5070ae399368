package kubestore

import (
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/tenure/tenure/leader/kvstore"
)

const (
	// A refused request is tried again after a pause that doubles between these. The
	// Role may be mended, and a server that is starting refuses everything for a moment.
	firstPause, longestPause = time.Second, time.Minute
	// longestRetryAfter limits how long a busy server can keep a node from seeing
	// that its leader has gone.
	longestRetryAfter = 5 * time.Second
)

// A permission is a verb on one kind of Lease.
type permission struct {
	verb verb
	kind kvstore.Kind
}

// loss says what goes without p. It is empty for the two that no election can do
// without, whose errors the elector reports.
func (p permission) loss() string {
	switch {
	case p.kind == kvstore.Line:
		return "candidates do not stand in line, so they race for a released Lease, and priorities and transfers have no effect"
	case p.kind == kvstore.Value:
		return "cordons, transfer requests, history and the cursors of schedules are not kept"
	case p.verb == verbWatch:
		return "followers learn of a handover only at their next poll"
	case p.verb == verbList || p.verb == verbDelete:
		return "elections cannot be listed, or unused Leases are not removed"
	}
	return ""
}

// An unsupportedError is the Role's refusal of something that an election can do without.
type unsupportedError struct{ error }

func (e unsupportedError) Unwrap() []error { return []error{e.error, errors.ErrUnsupported} }

// A pause is a time during which requests fail with err, and are not sent.
type pause struct {
	until  time.Time
	length time.Duration
	err    error
}

// A throttle spares the API server the requests that it has just refused.
type throttle struct {
	logger *slog.Logger

	mu        sync.Mutex
	busy      pause // after a 429
	forbidden map[permission]pause
	logged    map[string]bool // by loss
}

func newThrottle(logger *slog.Logger) *throttle {
	return &throttle{logger: logger, forbidden: map[permission]pause{}, logged: map[string]bool{}}
}

// do calls send, unless a pause holds p back. None holds back the write of a
// record, on which a term may rest.
func (t *throttle) do(p permission, send func() error) error {
	if err := t.heldBack(p); err != nil {
		return err
	}
	err := send()
	if statusOf(err).Code == http.StatusForbidden && p.loss() != "" {
		err = unsupportedError{err}
	}
	if t.learn(p, err) {
		t.logger.Warn("kubestore: the Role lacks a permission; elections go on without it", "effect", p.loss(), "error", err)
	}
	return err
}

func (t *throttle) heldBack(p permission) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	switch {
	case p == permission{verbUpdate, kvstore.Record}:
	case now.Before(t.forbidden[p].until):
		return t.forbidden[p].err
	case now.Before(t.busy.until):
		return t.busy.err
	}
	return nil
}

// learn takes in the result of a request, and reports whether to log it.
func (t *throttle) learn(p permission, err error) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, s := time.Now(), statusOf(err)
	switch {
	case s.Code == http.StatusTooManyRequests:
		t.busy = pause{until: now.Add(min(max(s.retryAfter, firstPause), longestRetryAfter)), err: err}
	case errors.Is(err, errors.ErrUnsupported):
		last := t.forbidden[p]
		if now.Before(last.until) {
			return false // it was sent at the same time as the one that began the pause
		}
		length := min(max(2*last.length, firstPause), longestPause)
		t.forbidden[p] = pause{now.Add(length), length, err}
		// Only a second refusal shows that the Role is the cause.
		if last.err != nil && !t.logged[p.loss()] {
			t.logged[p.loss()] = true
			return true
		}
	case err == nil || isMissing(err) || s.Code == http.StatusConflict:
		delete(t.forbidden, p)
		t.busy = pause{} // a leader whose renewal met a conflict must be able to read
	}
	return false
}
