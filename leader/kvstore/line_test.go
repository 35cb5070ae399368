package kvstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

func TestHundredCandidatesRarelyList(t *testing.T) {
	for name, c := range map[string]struct {
		renews, lineFails bool
		listsPerRound     int
	}{
		"the leader renews":     {renews: true, listsPerRound: 2},
		"the leader is late":    {listsPerRound: 20},
		"the line times out":    {renews: true, lineFails: true, listsPerRound: 2},
		"the server is swamped": {lineFails: true, listsPerRound: 20},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newServer()
				head := s.player(t, "head")
				held := head.take(1)
				var followers []*player
				for i := range 100 {
					followers = append(followers, s.player(t, fmt.Sprint(i)))
					want(t, "the place of a newcomer", followers[i].read().Ahead, i)
				}
				s.took()
				s.before = func(_ context.Context, key kvstore.Key) error {
					if c.lineFails && key.Kind == kvstore.Line {
						return context.DeadlineExceeded
					}
					return nil
				}
				const rounds = 15
				for range rounds {
					time.Sleep(ttl / 3)
					if c.renews {
						held = head.swap(held.Version, 1)
					}
					for _, p := range followers {
						p.read()
					}
				}
				if lists := strings.Count(s.took(), "list"); lists > c.listsPerRound*rounds {
					t.Fatalf("%d rounds of polls listed the line %d times", rounds, lists)
				}
			})
		})
	}
}

// An unanswered register applies each write to the line, and reports an error.
type unanswered struct{ *server }

func (r unanswered) CompareAndSwap(ctx context.Context, key kvstore.Key, old kvstore.Entry, w kvstore.Write) (kvstore.Entry, error) {
	e, err := r.server.CompareAndSwap(ctx, key, old, w)
	if err == nil && key.Kind == kvstore.Line {
		return kvstore.Entry{}, errors.New("no reply")
	}
	return e, err
}

func TestSeatWhoseRepliesAreLost(t *testing.T) {
	for _, polls := range []int{1, 9} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer()
			a, c := s.player(t, "a"), s.player(t, "c")
			b := join(t, kvstore.New(unanswered{s}), election, candidate("b"))
			held := a.take(1)
			for range polls {
				time.Sleep(ttl / 3)
				held = a.swap(held.Version, 1)
				b.read()
				c.read()
			}
			want(t, "the line", a.line(), "b c")

			held = a.swap(held.Version, 1)
			b.request.Standing = false
			b.read()
			want(t, "the line once b has left", a.line(), "c")
			want(t, "the holder", a.release(leader.Handover{Token: held.Token, Next: 2}).ID, "c")
		})
	}
}
