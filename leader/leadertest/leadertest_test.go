package leadertest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/leadertest"
)

func sendInvoices(context.Context) error { return nil }

func TestOnlyTheLeaderSendsInvoices(t *testing.T) {
	if err := leadertest.Leader(t).Do(t.Context(), sendInvoices); err != nil {
		t.Errorf("on the leader: %v", err)
	}
	if err := leadertest.Follower(t).Do(t.Context(), sendInvoices); !errors.Is(err, leader.ErrNotLeader) {
		t.Errorf("on a follower: %v", err)
	}
}

func TestElectionIsAlwaysDecided(t *testing.T) {
	check := func(t *testing.T) {
		head, follower := leadertest.Leader(t), leadertest.Follower(t, leader.WithID("me"))
		if s := follower.Status(); !head.IsLeader() || s.Role != leader.RoleFollower || s.Leader.ID != "leader" || follower.ID() != "me" {
			t.Fatalf("the leader has %+v, and the follower %+v", head.Status(), s)
		}
	}
	for range 200 {
		check(t)
	}
	synctest.Test(t, check)
}
