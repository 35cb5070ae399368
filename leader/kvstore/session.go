package kvstore

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/rules"
	"github.com/tenure/tenure/leader"
)

// A session applies each request as a few steps, of which only the swap of the
// record has to be atomic: the line is advice.
type session struct {
	store    *Store
	name     string
	self     leader.Candidate
	listener leader.Listener

	mu sync.Mutex // never held during I/O
	// The last records that a request and the watch gave. A write can start from
	// either without a read, because the register refuses it if that is out of date.
	replied, heard record
	foreign        sighting[string]            // of the version that names a foreign holder
	sightings      map[string]sighting[uint64] // of each seat's last poll, by nonce
	place          place
}

// A sighting is when something was first seen to have its present value.
type sighting[T comparable] struct {
	value T
	since time.Time
}

// seen returns the sighting once value has been seen again.
func (s sighting[T]) seen(value T) sighting[T] {
	if s.since.IsZero() || s.value != value {
		return sighting[T]{value, time.Now()}
	}
	return s
}

// A change is what a request does to a record that meets its condition.
type change struct {
	applies func(leader.Record) bool
	result  func(leader.Record) leader.Record
}

func (m *session) Read(ctx context.Context, r leader.Request) (leader.Snapshot, error) {
	return m.request(ctx, r, change{applies: func(leader.Record) bool { return false }})
}

func (m *session) Swap(ctx context.Context, r leader.Request, version string, token int64) (leader.Snapshot, error) {
	return m.request(ctx, r, change{
		applies: func(rec leader.Record) bool { return rec.Version == version && rec.State != leader.Foreign },
		result:  func(leader.Record) leader.Record { return rules.Term(m.self, r.Seq, token) },
	})
}

func (m *session) Release(ctx context.Context, r leader.Request, h leader.Handover) (leader.Snapshot, error) {
	return m.request(ctx, r, change{
		applies: func(rec leader.Record) bool { return rules.Releases(rec, m.self, h) },
		result:  func(rec leader.Record) leader.Record { return m.nextTerm(ctx, rec, h) },
	})
}

// nextTerm returns the record that the release of rec leaves. It reads the line
// afresh, because a remembered one could name a candidate who has just stopped. If
// that fails or is slow, the release goes on as if nobody were in line.
func (m *session) nextTerm(ctx context.Context, rec leader.Record, h leader.Handover) leader.Record {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	m.mu.Lock()
	m.place.served = true // it may have led without making a request
	m.mu.Unlock()
	pages, _ := m.readLine(ctx)
	seats := liveSeats(pages)
	next, ok := rules.Successor(lineOf(seats, m.self.Nonce), m.self, h)
	if !ok {
		return rules.Freed(rec)
	}
	if s := seats[slices.IndexFunc(seats, func(s seat) bool { return s.Nonce == next.Nonce })]; s.connected {
		return rules.Term(next, s.Seq, h.Next)
	}
	// The successor may have died since it polled. With no lease on the record, that costs little.
	return rules.Term(next, 0, h.Next)
}

func (m *session) Line(ctx context.Context) ([]leader.Candidate, error) {
	if err := m.store.ready(ctx); err != nil {
		return nil, err
	}
	pages, err := m.readLine(ctx)
	if err != nil {
		return nil, err
	}
	rec, err := m.store.getRecord(ctx, m.name)
	if err != nil {
		return nil, err
	}
	return lineOf(liveSeats(pages), rec.Nonce), nil
}

func (m *session) Close() { m.store.unsubscribe(m) }

func (m *session) request(ctx context.Context, r leader.Request, c change) (leader.Snapshot, error) {
	rec, once, err := m.changeRecord(ctx, r, c)
	if err != nil {
		return leader.Snapshot{}, err
	}
	before := m.remember(&m.replied, rec)
	m.store.sweepIfDue()
	renewed := rec.State == leader.Held && rec.Token == before.Token && rec.Version != before.Version
	p := m.keepPlace(ctx, r, rec, renewed)
	return leader.Snapshot{Record: rec.Record, Age: rec.entry.Age, Once: once, Ahead: p.ahead, Outranked: p.outranked}, nil
}

// changeRecord repairs the record if need be, applies c, and returns the result.
// once is false if a write that met a conflict may have been applied all the same.
func (m *session) changeRecord(ctx context.Context, r leader.Request, c change) (rec record, once bool, err error) {
	if err := m.store.ready(ctx); err != nil {
		return record{}, false, err
	}
	rec, known := m.recall(c)
	if !known {
		rec, err = m.store.getRecord(ctx, m.name)
	}
	for once = true; err == nil; {
		next, repairs := m.repair(rec, r)
		if !repairs {
			if !c.applies(rec.Record) {
				break
			}
			next = c.result(rec.Record)
		}
		rec, err = m.store.swapRecord(ctx, m.name, rec, next)
		if errors.Is(err, leader.ErrConflict) {
			once = once && errors.Is(err, ErrNotWritten)
			rec, err = m.store.getRecord(ctx, m.name)
		} else if !repairs {
			break
		}
	}
	return rec, once, err
}

// repair returns the record that must take the place of rec before any change.
func (m *session) repair(rec record, r leader.Request) (leader.Record, bool) {
	placeholder := rules.Placeholder(rec.Record, r)
	switch {
	case rec.entry.Unused:
		return leader.Record{State: leader.Free}, true
	case rec.entry.Rev == "":
		placeholder.TTL = max(placeholder.TTL, m.foreignLease())
		return placeholder, true
	case rec.State == leader.Lost:
		return placeholder, rec.untrusted || placeholder != rec.Record
	case rec.State == leader.Foreign:
		// The foreign holder may have displaced one of ours, so this is also the wait
		// that a placeholder would ask for, and there need not be a second one.
		wait := max(rec.entry.Foreign.TTL, placeholder.TTL, m.self.TTL)
		return rules.Freed(placeholder), m.watchedFor(rec.Version) >= wait
	}
	// A record's token never falls, so this one was rolled back unknown to the register.
	return placeholder, rec.Token < r.Token
}

// foreignLease returns the TTL of the foreign holder in the last reply, if it had
// one. Such a holder leads on when its record is deleted.
func (m *session) foreignLease() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.replied.State != leader.Foreign {
		return 0
	}
	return min(m.replied.entry.Foreign.TTL, maxTTL).Truncate(time.Millisecond)
}

// watchedFor returns how long this session has seen a foreign record keep its version.
func (m *session) watchedFor(version string) time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.foreign = m.foreign.seen(version)
	return time.Since(m.foreign.since)
}

// recall returns a remembered record to which c applies.
func (m *session) recall(c change) (record, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, rec := range []record{m.replied, m.heard} {
		if rec.Version != "" && c.applies(rec.Record) {
			return rec, true
		}
	}
	return record{}, false
}

// remember puts rec in one of the session's slots, and returns what was there.
func (m *session) remember(slot *record, rec record) (before record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before, *slot = *slot, rec
	return before
}
