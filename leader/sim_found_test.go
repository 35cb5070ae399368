package leader_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

// This file pins down faults that the simulation found, since any change moves its seeds.

// A lateReleases store refuses a session's first release, and is slow to answer the others.
type lateReleases struct{ leader.Store }

func (s lateReleases) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	session, err := s.Store.Join(name, c, l)
	return &lateReleaseSession{Session: session}, err
}

type lateReleaseSession struct {
	leader.Session
	refused bool
}

func (s *lateReleaseSession) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	if !s.refused {
		s.refused = true
		return leader.Snapshot{}, errors.New("refused")
	}
	defer time.Sleep(time.Second)
	return s.Session.Release(ctx, r, h)
}

func TestReplyToAnOldReleaseSparesTheNextTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memstore.New()
		a := testenv.StartElector(t, lateReleases{store}, "billing", leader.WithID("a"))
		synctest.Wait()
		b := testenv.StartElector(t, store, "billing", leader.WithID("b"))
		synctest.Wait()
		if a.Resign(t.Context()) == nil {
			t.Fatal("the first release should have failed")
		}
		time.Sleep(time.Second / 2) // a has tried again, and has yet to get the reply
		testenv.Must(t, b.Resign(t.Context()))
		synctest.Wait()
		testenv.Must(t, a.Do(t.Context(), func(ctx context.Context) error {
			time.Sleep(time.Second)
			return ctx.Err()
		}))
	})
}
