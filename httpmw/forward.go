package httpmw

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/tenure/tenure/leader"
)

const (
	checkEvery    = 100 * time.Millisecond // for an attempt that has no response yet
	leastPatience = time.Second            // with a leader that has not taken the request
)

var errNotTaken = errors.New("the leader did not take the request in time")

// An attempt is one try to forward a request.
//
// A server that shuts down closes connections on which a request is just
// arriving, and to the sender that looks like a crash after the handler ran. So
// the body is held back until the leader has admitted the request and answered
// "100 Continue", and the leader runs no handler without it. Until then the
// request cannot have run; from then on, a shutdown waits for it.
type attempt struct {
	*trip
	hop hop
	to  leader.Info
	payload
	reply    wireBody
	outgoing http.Header // trailers
	ctx      requestContext
	patience time.Duration // counted from the start of the hold
	decided  chan struct{} // for the transport: closed when released or withheld is set

	mu        sync.Mutex
	timer     *time.Timer // for check; nil until watch
	returned  bool        // the round trip is over
	traced    bool        // the transport tells when it has a connection
	connected bool        // it has had one
	released  bool        // the body may be sent
	withheld  bool        // it never may
	drained   bool        // the transport has read all of it
	over      bool        // it may read no more
	bodyErr   error       // the client's fault
	outdated  time.Time   // when a later term was first seen
}

func (t *trip) forward(to leader.Info) outcome {
	a := &t.first
	if a.trip != nil {
		a = new(attempt)
	}
	a.trip, a.to, a.ctx.Context = t, to, t.r.Context()
	if err := a.load(t); err != nil {
		t.rejectBody(err)
		return answered
	}
	defer a.ctx.release()
	relayed := false
	defer a.locked(func() {
		a.decideLocked(false)
		if a.over = true; relayed {
			t.body.recycle()
			t.private = a == &t.first && a.timer == nil // a transport gets no attempt that is unwatched
		}
	})
	res, err := a.roundTrip()
	t.failure = err

	result := notTaken
	if err == nil {
		defer res.Body.Close()
		defer a.ctx.release() // or Close may wait for the rest of the upload
		why, refused := a.hop.refusal(res.Header)
		if !refused {
			a.decide(true)
			a.relay(res)
			relayed = true
			return answered
		}
		if why == refusedWrongPlace {
			result = wrongPlace
		}
	}
	a.decide(false)
	a.mu.Lock()
	released, committed, bodyErr := a.released, a.committed(), a.bodyErr
	a.mu.Unlock()
	switch {
	case bodyErr != nil:
		t.rejectBody(bodyErr)
	case err != nil && committed:
		t.beforeReply()
		writeJSON(t.w, http.StatusBadGateway, leaderFailed)
	case released && a.source == &t.body:
		// Something in front of the guard asked for the body, and part of it is gone.
		t.beforeReply()
		t.r.Body = http.NoBody
		t.unavailable(t.w, t.r, noLeader)
	default:
		return result
	}
	return answered
}

func (t *trip) rejectBody(err error) {
	code, reply := http.StatusBadRequest, badBody
	if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
		code = http.StatusRequestEntityTooLarge
	} else if errors.Is(err, errConsumed) || errors.Is(err, http.ErrBodyReadAfterClose) {
		code, reply = http.StatusInternalServerError, bodyConsumed
		t.warnedOfBody.Do(func() {
			t.logger.Error("middleware has read or changed a request body, so it cannot be forwarded: put the guard before that middleware",
				"election", t.elector.Name(), "path", t.r.URL.Path)
		})
	}
	t.beforeReply()
	writeJSON(t.w, code, reply)
}

func (a *attempt) roundTrip() (*http.Response, error) {
	a.hop = hop{token: a.to.Token, nonce: newNonce(), confirm: a.confirmation(), election: a.election}
	defer a.locked(func() {
		if a.returned = true; a.timer != nil {
			a.timer.Stop()
		}
	})
	if a.fitsWire() {
		return a.overWire()
	}
	return a.overTransport()
}

// watch has check look after the round trip, and returns the attempt's context.
func (a *attempt) watch() context.Context {
	a.locked(func() {
		if a.timer == nil && !a.returned {
			waited := time.Since(a.hold.began)
			a.patience = waited + max(leastPatience, min(waited, a.hold.left()))
			a.timer = time.AfterFunc(checkEvery, a.check)
		}
	})
	return a.ctx.force()
}

func (a *attempt) empty() bool {
	return a.source.whole() && len(a.source.head) == 0 && len(a.trailer) == 0
}

func (a *attempt) confirmation() confirmation {
	switch {
	// A classic leader does not confirm, and proxies on the way refuse an upgrade with a body.
	case a.to.Token == 0 || upgrades(a.r) || !a.source.begun():
		return byNone
	case a.empty():
		return byEmpty
	}
	return byBody
}

func (a *attempt) locked(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}

// decide releases the body or withholds it, whichever is asked first, and reports
// whether it is released.
func (a *attempt) decide(release bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.decideLocked(release)
	return a.released
}

func (a *attempt) isReleased() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.released
}

func (a *attempt) decideLocked(release bool) {
	if !a.released && !a.withheld {
		a.released, a.withheld = release, !release
		if a.decided != nil {
			close(a.decided)
		}
		if release {
			a.hold.vacate()
		}
	}
}

// committed reports whether the leader may have all it needs to run the handler.
func (a *attempt) committed() bool {
	return (a.connected || !a.traced) && (a.released || a.hop.confirm == byNone)
}

// check gives up on a leader that is frozen or cut off.
func (a *attempt) check() {
	now := a.elector.Status()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.returned {
		return
	}
	if a.outdated.IsZero() && now.Leader != a.to && now.Leader != (leader.Info{}) {
		a.outdated = time.Now()
	}
	var giveUp bool
	if a.committed() {
		// The handler's term is over, so its answer is on the way or will never come.
		giveUp = !a.outdated.IsZero() && time.Since(a.outdated) > now.TTL ||
			now.Role == leader.RoleStopped && wantsEvents(a.r)
	} else {
		giveUp = !a.outdated.IsZero() || time.Since(a.hold.began) > a.patience ||
			a.hold.limit() > 0 && a.hold.room.limit > 0 && !a.hold.enter()
	}
	if giveUp {
		a.decideLocked(false)
		a.ctx.cancel(nil)
	} else {
		a.timer.Reset(checkEvery)
	}
}
