package redisstore

import (
	"context"
	_ "embed"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader"
)

var (
	//go:embed shortcut.lua
	shortcutSource string
	//go:embed election.lua
	electionSource string

	electionScript = redis.NewScript(shortcutSource + electionSource)
)

// A request is one run of the election's script.
type request struct {
	leader.Request
	session  *session
	op       string
	expected string // the version to swap, or the token to release
	token    int64
	heir     string
	brief    bool // it sends only what the usual release needs, as each argument takes time

	ctx   context.Context
	since time.Time // its vote must be asked no earlier
	done  func(reply *redis.Cmd, via *route)

	failed *redis.Cmd
	pause  time.Duration
}

// start does not block. Only a request that needs a new vote gets a goroutine.
func (q *request) start() {
	if r, ok := q.session.current(q.since); ok {
		q.send(r)
	} else {
		go q.voteAndSend()
	}
}

func (q *request) voteAndSend() {
	switch r, err := q.session.locate(q.ctx, q.since); {
	case err == nil:
		q.send(r)
	case q.failed != nil && q.ctx.Err() != nil:
		q.done(q.failed, nil)
	default:
		q.done(redis.NewCmdResult(nil, err), nil)
	}
}

func (q *request) send(r *route) {
	s, c := q.session, &q.session.self
	args := []any{q.op, s.channel, c.Nonce, q.Seq, q.expected, q.token}
	if !q.brief {
		args = append(args, q.heir, r.reign, s.store.unidentified, r.subscriber.currentLink(),
			c.ID, c.Address, c.TTL.Milliseconds(), c.Priority, q.Standing, q.Leading, q.Token, q.TTL.Milliseconds())
	}
	r.batcher.start(&job{ctx: q.ctx, script: electionScript, keys: s.keys, args: args, replyLast: q.op == "release", done: func(reply *redis.Cmd) {
		switch {
		case reply.Val() == "more":
			q.brief = false
			q.send(r)
		case s.store.electorate != nil && passing(reply.Err()):
			go q.retry(reply)
		default:
			q.done(reply, r)
		}
	}})
}

// retry takes newer votes while the role of primary or the slot is on the move. It
// does not follow ASK: no majority names the importing node yet.
func (q *request) retry(failed *redis.Cmd) {
	if q.failed == nil || q.ctx.Err() == nil {
		q.failed = failed
	}
	q.since, q.pause = time.Now(), min(max(2*q.pause, askGap), askAgain)
	if basics.Sleep(q.ctx, q.pause) {
		q.voteAndSend()
	} else {
		q.done(q.failed, nil)
	}
}

// passing reports whether err may end with a newer vote or in a moment.
func passing(err error) bool {
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return err != nil && !errors.Is(err, errClosed)
	}
	return slices.ContainsFunc([]string{"NOTVOTED", "READONLY", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "LOADING"},
		func(code string) bool { return redis.HasErrorPrefix(err, code) })
}
