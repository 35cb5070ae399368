package leader

import (
	"log/slog"
	"maps"
	"time"
)

// A view is what this node has learned from the store. Times are monotonic.
type view struct {
	Record
	voted       time.Time
	since       time.Duration // when this version was first seen
	writtenAt   time.Duration // about when it was written; no lease rests on this
	expiresAt   time.Duration // when no lease can rest on this version any more
	confirmedAt time.Duration // when the last request left that was answered
	ahead       int
	outranked   bool

	announced  bool                            // some announcement has arrived, so the store makes them
	tokenFloor int64                           // a term of this node needs a token above this
	ttls       map[time.Duration]time.Duration // the TTLs that a lease may have, and when each was last in view
	previous   pastTerm                        // the last term to leave the record

	leader      Info // another node that leads, until leaderUntil
	leaderUntil time.Duration
	renewed     time.Time
}

// A pastTerm is a term as its record last showed it.
type pastTerm struct {
	id        string
	token     int64
	renewedAt time.Duration
	freed     bool // the record was Free afterwards, so the term was released
}

// holds reports whether the record in view names this node as its holder.
func (e *Elector) holds() bool { return e.view.State == Held && e.view.Nonce == e.self.Nonce }

// newerThan reports whether the record in view is known to be newer than r.
func (v *view) newerThan(r Record) bool {
	if r.Token != v.Token {
		return r.Token < v.Token
	}
	return v.State == Free || v.State == Held && r.State == Held && r.Seq < v.Seq
}

// unconfirmed reports whether s names this node under a vote that is older than
// its last claim. Such a record is neither used nor passed on: the one before it
// may have stood still only because its holder had moved to a new primary.
func (e *Elector) unconfirmed(s Snapshot) bool {
	return s.Nonce == e.self.Nonce && !s.Voted.IsZero() && e.clock.at(s.Voted).mono < e.requests.claim.at
}

// learn takes in a snapshot. Unless it is known to be the latest, it may have
// been overtaken on its way here. Believing an old one costs time and no more,
// since every change is conditional.
func (e *Elector) learn(now instant, s Snapshot, latest bool) {
	v := &e.view
	if s.Version != v.Version {
		if !latest && v.newerThan(s.Record) {
			return
		}
		e.replaceRecord(now, s.Record, v.age(now, s))
	}
	v.voted = s.Voted
	if s.Gone && s.State == Held {
		v.expiresAt = min(v.expiresAt, now.mono+goneWait)
	}
	if s.State == Foreign {
		v.leaderUntil = now.mono + max(e.longestTTL(), e.self.TTL)
	}
}

// age estimates how long ago the version in s, which is new to this node, was written.
func (v *view) age(now instant, s Snapshot) time.Duration {
	atMost := never
	if v.Version != "" {
		atMost = now.mono - max(v.confirmedAt, v.since) // another version was current then
	}
	switch {
	case s.Age != AgeUnknown:
		return min(s.Age, atMost)
	case atMost < s.TTL:
		return 0
	}
	return s.TTL
}

// replaceRecord puts a new version of the record in view.
func (e *Elector) replaceRecord(now instant, r Record, age time.Duration) {
	v := &e.view
	old := v.Record
	if old.State == Held && (r.State != Held || r.Token != old.Token) {
		v.previous = pastTerm{id: old.ID, token: old.Token, renewedAt: v.writtenAt}
	}
	v.Record = r
	v.since, v.writtenAt = now.mono, now.mono-age
	v.rememberTTLs(now, old)
	v.expiresAt = now.mono + e.watchTime()
	if !e.holds() {
		v.tokenFloor = max(v.tokenFloor, r.Token)
	}
	if t := e.term; t != nil {
		if ours := e.holds() && r.Token == t.token || r.State == Lost && r.Token <= t.token; !ours {
			t.loseLease(now, ReasonSuperseded)
		}
	}

	switch {
	case r.State == Lost:
		// The leader that this node knew may well restore its term, so it is not forgotten.
		if old.State != Lost && e.term == nil && !e.observe {
			e.logRoutine(slog.LevelInfo, "the election is new or its record was lost; waiting one TTL in case a lease still runs",
				slog.Duration("wait", e.longestTTL()))
		}
	case r.State == Free:
		v.leader = Info{}
		v.previous.freed = true
	case e.holds():
		v.leader, v.renewed = Info{}, time.Now()
	default:
		v.leader = Info{ID: r.ID, Token: r.Token}
		v.leader.Address, _ = cleanAddress(r.Address) // a bad address is no address
		if r.State == Foreign {
			v.leader.Token = 0
		}
		// A holder that has not renewed for its TTL is waited out, but not named as leader.
		v.leaderUntil, v.renewed = v.writtenAt+r.TTL, time.Now().Add(-age)
	}
}

// watchTime returns for how long the record in view must stay unchanged before a
// challenger may take it.
func (e *Elector) watchTime() time.Duration {
	v := &e.view
	switch {
	case v.State == Lost:
		return e.longestTTL()
	case v.Seq != 0:
		return v.TTL
	}
	// No lease rests on a record without a Seq, so the wait only gives the successor
	// time to hear of its term and take it up.
	return e.noticeTime(v.TTL)
}

// noticeTime returns how long another node may need to learn of a change, and to act on it.
func (e *Elector) noticeTime(ttl time.Duration) time.Duration {
	if e.view.announced {
		return ttl / 10
	}
	return min(max(e.renewInterval, ttl/3)+ttl/10, ttl) // it learns by polling
}

// rememberTTLs notes the TTLs of the record in view and of the one that it replaced. It
// forgets a TTL once a later term has been seen for longer than such a lease could last.
func (v *view) rememberTTLs(now instant, old Record) {
	if v.ttls == nil {
		v.ttls = map[time.Duration]time.Duration{}
	}
	v.ttls[old.TTL] = now.mono
	v.ttls[v.TTL] = now.mono
	if v.State == Held {
		maps.DeleteFunc(v.ttls, func(ttl, seenAt time.Duration) bool { return now.mono-seenAt > ttl*3/2 })
	}
}

// longestTTL returns the longest TTL that a lease in this election may have, as far as
// this node knows.
func (e *Elector) longestTTL() (longest time.Duration) {
	if !e.observe {
		longest = e.self.TTL
	}
	for ttl := range e.view.ttls {
		longest = max(longest, ttl)
	}
	return longest
}
