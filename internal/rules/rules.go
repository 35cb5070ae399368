// Package rules holds the changes to a record that [leader.Session] describes,
// for the stores that apply them in Go. None of them sets the version.
package rules

import (
	"cmp"
	"slices"

	"github.com/tenure/tenure/leader"
)

// Placeholder returns the Lost record that r leaves in the place of old, which is
// zero if the record was missing. A store writes it unless it equals old.
func Placeholder(old leader.Record, r leader.Request) leader.Record {
	return leader.Record{
		State:   leader.Lost,
		Version: old.Version,
		Token:   max(old.Token, r.Token),
		TTL:     max(old.TTL, r.TTL),
	}
}

// Term returns the record of c's term, whose lease counts from c's request seq.
func Term(c leader.Candidate, seq uint64, token int64) leader.Record {
	return leader.Record{State: leader.Held, Token: token, TTL: c.TTL, Nonce: c.Nonce, ID: c.ID, Address: c.Address, Seq: seq}
}

// Releases reports whether h, sent by c, ends the term in rec.
func Releases(rec leader.Record, c leader.Candidate, h leader.Handover) bool {
	return rec.State == leader.Held && rec.Nonce == c.Nonce && rec.Token == h.Token
}

// Freed returns the record that a release leaves when nobody is in line.
func Freed(rec leader.Record) leader.Record {
	return leader.Record{State: leader.Free, Token: rec.Token, TTL: rec.TTL}
}

// Compare orders two candidates in line. Where it finds them equal, arrival decides.
func Compare(a, b leader.Candidate) int { return cmp.Compare(b.Priority, a.Priority) }

// Successor returns who in line gets the term that c releases with h.
func Successor(line []leader.Candidate, c leader.Candidate, h leader.Handover) (leader.Candidate, bool) {
	i := index(line, h.To)
	if i < 0 {
		i = slices.IndexFunc(line, func(o leader.Candidate) bool { return o.Nonce != c.Nonce })
	}
	if i < 0 {
		return leader.Candidate{}, false
	}
	return line[i], true
}

// Snapshot returns rec together with c's place in line.
func Snapshot(rec leader.Record, line []leader.Candidate, c leader.Candidate) leader.Snapshot {
	ahead := max(index(line, c.Nonce), 0)
	return leader.Snapshot{Record: rec, Ahead: ahead, Outranked: ahead > 0 && line[0].Priority > c.Priority}
}

func index(line []leader.Candidate, nonce string) int {
	return slices.IndexFunc(line, func(c leader.Candidate) bool { return c.Nonce == nonce })
}
