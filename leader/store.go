package leader

import (
	"context"
	"time"
)

// A Store keeps the records of elections. Applications only pass one to [New];
// the types in this file matter to those who write a store, and package
// storetest checks the result.
type Store interface {
	// Join opens c's session in the named election. It does not wait for I/O or
	// for a call of l, and succeeds while the servers are down.
	Join(name string, c Candidate, l Listener) (Session, error)
	// Close frees the store's connections. Stop its electors first.
	Close() error
}

// A Session is one process's access to one election. Its methods are safe for
// concurrent use and return as soon as their context ends. A request may be
// applied late, twice, or without a reply.
//
// Read, Swap and Release each do three things. First, a record that is missing
// or may have been rolled back becomes [Lost], and a Lost record's token and TTL
// are raised to the request's. (A token never falls, so a record whose token is
// below the request's has been rolled back.) Then comes the method's own change,
// atomically with its condition. Last, the caller is put in line, or keeps its place
// there, if it is standing and does not hold the record; otherwise it leaves the
// line. All three return the resulting record, whether or not the condition held.
type Session interface {
	// Read makes no change of its own.
	Read(ctx context.Context, r Request) (Snapshot, error)
	// Swap makes the caller the holder, with token and r.Seq, if the record has
	// the given version and is not Foreign.
	Swap(ctx context.Context, r Request, version string, token int64) (Snapshot, error)
	// Release passes the record on as h says, if the caller holds it with h.Token.
	// With nobody else in line the record becomes Free and keeps its token.
	Release(ctx context.Context, r Request, h Handover) (Snapshot, error)
	// Line lists the candidates who could be handed a term, the next one first:
	// by priority, then by arrival. One who has disconnected, or has not polled
	// for its TTL, is no longer in line.
	Line(ctx context.Context) ([]Candidate, error)
	// Close ends the session without waiting for I/O. It releases nothing.
	Close()
}

// A Listener hears from a store between requests. Its methods do not block, and
// may be called from any goroutine.
type Listener interface {
	// Announce reports a changed record. Announcements only save time: they may
	// be lost, repeated or reordered.
	Announce(s Snapshot)
	// Wake asks for a request soon, because an announcement may have been missed.
	Wake()
	// Cut reports that a connection has closed whose loss makes the store tell
	// other candidates that this one is [Snapshot.Gone].
	Cut()
}

// A Candidate is one process in one election.
type Candidate struct {
	Nonce    string // letters and digits, unique to the Elector
	ID       string
	Address  string
	TTL      time.Duration // whole milliseconds
	Priority int32
}

// A Request is what a candidate tells the store with each call.
type Request struct {
	Seq      uint64        // rises with each request of the session, from 1
	Standing bool          // the caller wants to be handed a term
	Leading  bool          // the caller has a valid lease
	Token    int64         // the highest token that the caller has seen
	TTL      time.Duration // the longest TTL that a lease may have, as far as the caller knows
}

// A Handover ends one term and begins the next.
type Handover struct {
	Token int64  // the term to end
	Next  int64  // the successor's token
	To    string // the successor's nonce; if that is not in line, the next in line
}

// RecordState says what kind of [Record] an election has.
type RecordState string

// The states of a record.
const (
	Held    RecordState = "held"    // a term, which may have run out
	Free    RecordState = "free"    // released with nobody in line
	Lost    RecordState = "lost"    // a placeholder: somebody may still hold a lease
	Foreign RecordState = "foreign" // a node that runs a classic recipe leads; Lost once it is gone
)

// A Record is the stored state of an election.
type Record struct {
	State RecordState
	// Version differs after every change, and never repeats: not after a loss of
	// data, and not when a request is applied twice.
	Version string
	Token   int64
	TTL     time.Duration
	// Nonce, ID and Address are the holder's. A Foreign record has no nonce.
	Nonce, ID, Address string
	// Seq is the holder's request from which its lease counts. Zero gives no lease:
	// the successor must Swap before it leads, and if it does not do so soon, the
	// next in line takes the record.
	Seq uint64
}

// AgeUnknown is the age of a record in a store that cannot tell.
const AgeUnknown time.Duration = -1

// A Snapshot is a record as one candidate saw it.
type Snapshot struct {
	Record
	// Age is how long the record has been unchanged, by the store's clock, or
	// [AgeUnknown]. It only keeps a node from naming a holder that has crashed. No
	// lease rests on it.
	Age time.Duration
	// Voted is the start of the last vote that named the record's server as
	// primary. It is zero where there are no voters.
	Voted time.Time
	// Gone says that the holder's connection has closed, and that the holder is
	// told so through [Listener.Cut].
	Gone bool
	// Once, in the reply to a Release, says that the request cannot have been applied
	// on any occasion but the one that this reply reports: nothing sent it twice. Only
	// then may a leader whose release met a [Lost] record restore it and release again.
	Once bool
	// Ahead counts the candidates in line before the caller, and Outranked says
	// that one of them has a higher priority. Announcements leave both unset,
	// and a Release may.
	Ahead     int
	Outranked bool
}
