package shard

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/shardname"
	"github.com/tenure/tenure/leader"
)

// ErrCountMismatch means that the group runs with another number of shards than this
// node was given. The node owns nothing until all nodes with that number have gone.
var ErrCountMismatch = errors.New("shard: the nodes disagree on the number of shards")

// A roster is a node's access to the election that nobody leads. Its line is the
// group's nodes, and its record holds the number of shards.
//
// Reading that number is a lease, under the rules of package leader: it counts from
// when the request left. A node that has the lease restores a lost number, and any
// other first watches the record stay unchanged for the record's TTL.
type roster struct {
	store   leader.Store
	name    string
	count   int
	self    leader.Candidate
	session leader.Session

	request       leader.Request // the last one
	announcements int            // tries that are left to tell the others of a join or a leave
	line          []leader.Candidate

	record    leader.Record
	agreed    shardname.Agreement // zero unless the record holds one
	since     time.Time           // when this version of the record was first seen
	token     int64               // of the last agreement on count; only a claim changes it
	tokenSeen time.Time
	leaseEnd  time.Time
}

// read renews the lease, takes or leaves this node's place in line, and lists the line.
func (r *roster) read(ctx context.Context, standing bool) error {
	if standing != r.request.Standing {
		// If the second try loses too, the winner wrote after the line had changed.
		r.announcements = 2
	}
	r.request = leader.Request{
		Seq:      r.request.Seq + 1,
		Standing: standing,
		Leading:  r.leased(), // so that a store serves it ahead of polls: every shard depends on it
		Token:    r.record.Token,
		TTL:      max(r.self.TTL, r.record.TTL),
	}

	ctx, cancel := context.WithTimeout(ctx, r.self.TTL/3)
	defer cancel()
	var (
		listing sync.WaitGroup
		line    []leader.Candidate
		lineErr error
	)
	listing.Go(func() { line, lineErr = r.session.Line(ctx) })
	sent := time.Now()
	snapshot, err := r.session.Read(ctx, r.request)
	listing.Wait()
	if err != nil {
		return err
	}
	r.learn(sent, snapshot)
	if lineErr == nil {
		r.line = line
	}
	return lineErr
}

// learn takes in the reply to a request that left at sent.
func (r *roster) learn(sent time.Time, s leader.Snapshot) {
	now := time.Now()
	if s.Version != r.record.Version {
		r.since = now
	}
	r.record, r.agreed = s.Record, shardname.Agreement{}
	if s.State == leader.Held {
		r.agreed = shardname.ParseAgreement(s.ID)
	}
	if r.agreed.Count != r.count {
		return
	}
	if s.Token != r.token {
		r.token, r.tokenSeen = s.Token, now
	}
	if !s.Voted.IsZero() {
		if s.Voted.Before(r.tokenSeen) {
			return // the claim may have been made on a primary that was already replaced
		}
		if s.Voted.Before(sent) {
			sent = s.Voted
		}
	}
	lease := min(r.agreed.Lease, r.self.TTL)
	if end := sent.Add(lease - lease/20); end.After(r.leaseEnd) {
		r.leaseEnd = end
	}
}

// leased reports whether this node may rely on the number of shards, by both clocks.
func (r *roster) leased() bool {
	now := time.Now()
	return now.Before(r.leaseEnd) && now.Round(0).Before(r.leaseEnd)
}

// claimAt returns when no lease can rest on an earlier version of the record any more.
func (r *roster) claimAt() time.Time { return r.since.Add(r.record.TTL) }

// amend writes to the record if there is a reason to.
func (r *roster) amend(ctx context.Context) error {
	for range 2 {
		agreement, ttl, ok := r.amendment()
		if !ok {
			break
		}
		if err := r.write(ctx, agreement, ttl); err != nil {
			return err
		}
	}
	return nil
}

// amendment returns what the record should hold, and whether to write that now.
func (r *roster) amendment() (next shardname.Agreement, ttl time.Duration, ok bool) {
	next = shardname.Agreement{Count: r.count, Lease: r.self.TTL}
	for _, c := range r.nodesWith(r.count) {
		next.Lease = max(next.Lease, c.TTL)
	}
	// The record's TTL must cover every lease that may still run. So it falls in two
	// steps, when the node with the longest TTL has gone: first the lease, then the TTL.
	ripe := !time.Now().Before(r.claimAt())
	if !ripe {
		next.Lease, ttl = max(next.Lease, r.agreed.Lease), r.record.TTL
	}
	ttl = max(ttl, next.Lease, r.agreed.Lease)

	switch standing := r.request.Standing; {
	case r.agreed.Count == r.count:
		return next, ttl, r.announcements > 0 || standing && (next != r.agreed || ttl != r.record.TTL)
	case !standing || r.record.State == leader.Foreign:
		return next, ttl, false
	case r.agreed.Count != 0:
		// Readers leave no trace, so the other number is withdrawn, as if it were lost.
		return shardname.Agreement{}, ttl, len(r.nodesWith(r.agreed.Count)) == 0
	}
	return next, ttl, ripe || r.leased() || r.record.State == leader.Free
}

// write uses a session of its own, because a record's holder has no place in line.
func (r *roster) write(ctx context.Context, a shardname.Agreement, ttl time.Duration) error {
	writer := leader.Candidate{Nonce: rand.Text(), ID: a.String(), TTL: ttl}
	session, err := r.store.Join(r.name, writer, wakeOn(nil))
	if err != nil {
		return err
	}
	defer session.Close()
	ctx, cancel := context.WithTimeout(ctx, r.self.TTL/3)
	defer cancel()
	sent, token := time.Now(), max(r.token, r.record.Token)
	if r.agreed.Count != r.count && !r.leased() {
		token = max(token+1, sent.UnixMicro())
	}
	snapshot, err := session.Swap(ctx, leader.Request{Seq: 1, TTL: ttl}, r.record.Version, token)
	if err != nil {
		return err
	}
	r.learn(sent, snapshot)
	r.announcements--
	if snapshot.Nonce == writer.Nonce {
		r.announcements = 0
	}
	return nil
}

// nodesWith returns the nodes in line that were given this number of shards.
func (r *roster) nodesWith(count int) []leader.Candidate {
	return slices.DeleteFunc(slices.Clone(r.line), func(c leader.Candidate) bool { return int(c.Priority) != count })
}

// mismatch returns an error if the group runs with another number of shards.
func (r *roster) mismatch() error {
	if r.agreed.Count == 0 || r.agreed.Count == r.count {
		return nil
	}
	return fmt.Errorf("%w: the group has %d and this node %d, so it owns none: use %[2]d, or stop every node that does",
		ErrCountMismatch, r.agreed.Count, r.count)
}

// wakeOn is a [leader.Listener] that asks for a new look, whatever it hears.
type wakeOn chan struct{}

func (w wakeOn) Announce(leader.Snapshot) { w.Wake() }
func (w wakeOn) Cut()                     {}

func (w wakeOn) Wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}
