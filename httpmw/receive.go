package httpmw

import (
	"context"
	"net/http"
	"time"

	"github.com/tenure/tenure/leader"
)

// A follower has this long to confirm a request. One that is only busy needs time,
// but one that has vanished must not hold up a drain.
const (
	confirmTimeout         = 10 * time.Second
	confirmTimeoutDraining = 2 * time.Second
)

// forwardedKey marks the context of a forwarded request, so that the guard of a
// second election does not send it round in circles.
type forwardedKey struct{}

// receive runs or refuses a request that another node has forwarded. It never
// passes it on: the sender has the body, and is the one to try again.
func (q *request) receive(next http.Handler, h hop) {
	defer q.stopWaiting()
	q.r = q.r.WithContext(context.WithValue(q.r.Context(), forwardedKey{}, true))
	onceConfirmed := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		q.stopWaiting()
		if !q.confirmed(r, h) || r.Context().Err() != nil {
			h.refuse(w, r, refusedForNow)
			return
		}
		next.ServeHTTP(w, r)
		q.beforeReply()
	})
	for !lead(q.elector, q.w, q.r, onceConfirmed) {
		s := q.elector.Status()
		switch {
		case s.Role == leader.RoleLeader:
			continue
		case s.Role == leader.RoleDraining || s.Role == leader.RoleStopped:
		case s.Leader.Token == h.token && s.Leader != (leader.Info{}):
			h.refuse(q.w, q.r, refusedWrongPlace)
			return
		// The sender may have heard of this node's term first. One poll will tell.
		case s.Leader.Token < h.token && time.Since(q.began) < s.TTL && q.pause():
			continue
		}
		h.refuse(q.w, q.r, refusedForNow)
		return
	}
}

// confirmed waits for the confirmation, and makes r the request that the client sent.
func (q *request) confirmed(r *http.Request, h hop) bool {
	delete(r.Header, "Expect")
	if h.confirm == byNone || r.Body == nil {
		return true
	}
	size := int64(1)
	if 0 < r.ContentLength && r.ContentLength < firstChunk {
		size += r.ContentLength // A body that is left unread would cost the connection.
	}
	// A deadline from the start would replace the server's own.
	var expired bool
	stop := after(confirmTimeoutDraining, func(reading context.Context) {
		select {
		case <-reading.Done():
			return
		case <-leader.Draining(r.Context()):
		case <-time.After(confirmTimeout - confirmTimeoutDraining):
		}
		setReadDeadline(q.w, longAgo)
		expired = true
	})
	q.body.ReadCloser = r.Body
	q.body.fill(size, size) // The server sends "100 Continue" at the first read.
	stop()
	if expired {
		return false
	}
	r.Body = &q.body
	if h.confirm == byEmpty && len(q.body.head) == 0 {
		r.Body, r.ContentLength, r.TransferEncoding = http.NoBody, 0, nil
	}
	return q.body.err == nil || q.body.whole()
}
