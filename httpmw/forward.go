package httpmw

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
)

const (
	checkInterval = 100 * time.Millisecond // for an attempt that has no response yet
	shortestWait  = time.Second            // for the leader to take a request, however short the hold is
)

// The responses that are not relayed, because no handler gave them.
var (
	errRefused    = errors.New("the leader refused the request")
	errWrongPlace = errors.New("the leader's address leads to another node")
	errFraming    = errors.New("the leader's middleware refused the request's framing")
	errSidecar    = errors.New("a proxy answered in the leader's place")
)

// An attempt is one try to forward a request.
type attempt struct {
	*request
	exchange exchange
	to       leader.Info
	cancel   context.CancelFunc
	timedOut bool // the leader was silent until the hold ended

	stopWatching func() // ends watchLeader, and then cutAtStop if a stream is relayed
}

// forward is the sender of Proxy.
func (q *request) forward(s leader.Status) outcome {
	defer q.guard.closeIdleAfter(q.elector, s.Leader)
	if !q.body.started() {
		q.stopWaiting() // From here it waits for the client, to which the server's ReadTimeout applies.
		q.body.readAhead(q.r, q.guard.firstByteWait)
	}
	// The causes that need no pause are an idle connection that had closed, and the framing.
	for range 3 {
		if result, atOnce := q.attempt(s); !atOnce {
			return result
		}
	}
	return notTaken
}

func (q *request) attempt(s leader.Status) (result outcome, againAtOnce bool) {
	payload, err := q.body.payload(q.r)
	if err != nil {
		return q.rejectBody(err), false
	}
	ctx, cancel := context.WithCancel(q.r.Context())
	defer cancel()
	a := &attempt{request: q, to: s.Leader, cancel: cancel, exchange: exchange{
		transport: q.guard.transport, ctx: ctx, payload: payload, http2: q.framingRefusedOver == 2, clientTrailer: q.r.Trailer,
		hop:       hop{token: s.Leader.Token, nonce: newNonce(), confirm: byBody, election: url.QueryEscape(q.elector.Name())},
		onRelease: q.stopWaiting, decided: make(chan struct{}),
	}}
	x := &a.exchange
	switch {
	case payload.late:
		x.hop.confirm, x.begun = byNone, q.body.ready
	// A classic leader does not confirm, and proxies on the way refuse an upgrade with a body.
	case a.to.Token == 0 || upgrades(q.r) || q.framingRefusedOver != 0:
		x.hop.confirm = byNone
	case payload.empty:
		x.hop.confirm = byEmpty
	}
	a.stopWatching = after(checkInterval, func(ctx context.Context) { a.watchLeader(ctx, s.Renewed) })
	err = a.proxy()
	p := x.decide(abandoned)
	refused := errors.Is(err, errRefused) || errors.Is(err, errWrongPlace)
	switch {
	case err == nil:
		return answered, false
	case p.bodyErr != nil:
		return q.rejectBody(p.bodyErr), false
	// Silence proves nothing: the leader may not guard this route, and be running its handler.
	case !refused && (p.committed(x.hop) || a.timedOut && p.sent()):
		q.beforeReply()
		leaderFailed.write(q.w)
		return answered, false
	case p.body == released && !payload.repeatable:
		// Something in front of the leader's guard asked for the body, and part of it is gone.
		q.r.Body = http.NoBody
		return giveUp, false
	case errors.Is(err, errWrongPlace):
		return wrongPlace, false
	case errors.Is(err, errFraming):
		return notTaken, true
	case refused:
		q.failure = nil
		return notTaken, false
	case errors.Is(err, context.Canceled): // That would hide the cause of the earlier failures.
		return notTaken, false
	}
	q.failure = err
	return notTaken, p.conn.Reused && ctx.Err() == nil
}

func (q *request) rejectBody(err error) outcome {
	answer := badBody
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		answer = bodyTooLarge
	} else if errors.Is(err, errConsumed) || errors.Is(err, http.ErrBodyReadAfterClose) {
		answer = bodyConsumed
		q.guard.warnedOfBody.Do(func() {
			q.guard.logger.Error("middleware has read or changed a request body, so it cannot be forwarded: put the guard before that middleware",
				"election", q.elector.Name(), "path", q.r.URL.Path)
		})
	}
	q.beforeReply()
	answer.write(q.w)
	return answered
}

// screen returns an error for a response that the client is not to get.
func (a *attempt) screen(res *http.Response) error {
	h := a.exchange.hop
	why, refused := h.refusal(res.Header)
	switch {
	case refused && why == refusedWrongPlace:
		return errWrongPlace
	case refused:
		return errRefused
	case a.exchange.current().committed(h):
	case h.confirm == byEmpty && refusesFraming(a.r.Method, res.StatusCode):
		a.framingRefusedOver = res.ProtoMajor
		return errFraming
	case a.fromSidecar(res):
		return fmt.Errorf("%w: %s", errSidecar, res.Status)
	}
	return nil
}

// refusesFraming reports whether status can be an objection to a body as such.
// Handlers give 400 for much else, so it counts only where a repeat does no harm.
func refusesFraming(method string, status int) bool {
	switch status {
	case http.StatusLengthRequired, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusExpectationFailed:
		return true
	}
	return status == http.StatusBadRequest && (method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions)
}

// fromSidecar reports whether a response that came before "100 Continue" is that of
// a proxy whose application is down. It may also be the application's own, from
// middleware or from a route that it does not guard, and that must be relayed.
func (a *attempt) fromSidecar(res *http.Response) bool {
	switch {
	case res.StatusCode != http.StatusBadGateway && res.StatusCode != http.StatusServiceUnavailable:
		return false
	case res.Header["Date"] == nil: // Go's server dates every response, and HAProxy's error pages have no date.
		return true
	case res.StatusCode == http.StatusServiceUnavailable && res.Header["Server"] == nil:
		return false
	}
	// The election will tell: the leader either renews, or is replaced.
	var alive livenessCheck
	for s := a.elector.Status(); s.Leader == a.to; s = a.elector.Status() {
		if alive.confirmed(s) || !a.pause() {
			return false
		}
	}
	return true
}

// watchLeader gives up on a leader that does not answer. It runs until ctx ends, which
// is when there is a response or an error. The leader was last seen to renew at renewed.
func (a *attempt) watchLeader(ctx context.Context, renewed time.Time) {
	x, sentAt := &a.exchange, time.Now().Add(-checkInterval)
	var replacedAt time.Time // when a later term was first seen
	var crashed bool         // by then the leader had stopped renewing
	for ; ctx.Err() == nil; basics.Sleep(ctx, checkInterval) {
		s := a.elector.Status()
		if s.Leader == a.to {
			renewed = s.Renewed
		} else if replacedAt.IsZero() && s.Leader != (leader.Info{}) {
			// A live leader's renewal is at most two thirds of the TTL old: one interval, and one poll.
			replacedAt, crashed = time.Now(), time.Since(renewed) > s.TTL/4*3
		}
		p := x.update(func() {
			if x.body == pending {
				a.suspendReadTimeout()
			}
		})
		switch replaced := !replacedAt.IsZero(); {
		case p.committed(x.hop):
			// The handler's term is over, so its answer is on the way or will never come.
			if replaced && time.Since(replacedAt) > s.TTL || s.Role == leader.RoleStopped && wantsEvents(a.r) {
				a.cancel()
			}
		// A transport whose ExpectContinueTimeout has passed reports nothing while it waits for the body.
		case p.disconnected():
			x.decide(abandoned)
		// A leader that handed over is alive, and will refuse the request or answer it.
		case crashed || replaced && !p.sent():
			a.abandon()
		case a.timeLeft() <= 0 && time.Since(sentAt) > shortestWait:
			a.timedOut = true
			a.abandon()
		}
	}
}

// abandon ends the attempt, unless the leader has just taken the request.
func (a *attempt) abandon() {
	if a.exchange.decide(abandoned).body == abandoned {
		a.cancel()
	}
}
