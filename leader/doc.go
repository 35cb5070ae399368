// Package leader makes one replica of a service the leader.
//
// At any instant at most one process is told that it leads, and every term has
// a higher fencing token than the terms before it. That holds through crashes,
// pauses, partitions, lost and late replies, clock steps, and a store that
// loses data. It assumes that the nodes' clock rates differ by less than 5%;
// docs/guarantees.md lists the remaining assumptions. Work that is already
// under way in a paused process can be stopped only by its [Token].
//
//	            elected, or handed the term
//	follower ───────────────────────────────▶ leader
//	  ▲  ▲                                     │  │
//	  │  └───────────── lease lost ────────────┘  │ Resign, Transfer, Pause, Stop
//	  │                                           ▼
//	  └────────── work returned, released ──── draining
//
// # The protocol
//
// A [Store] keeps one record per election, changes it conditionally and
// announces the changes. The [Elector] decides everything else, by these rules:
//
//  1. A lease counts from when its request left, less the margin, and ends when
//     either the monotonic or the wall clock says so. An ended term never resumes.
//  2. A challenger takes an unreleased lease only after it has itself watched the
//     record stay unchanged for the record's TTL, and then by compare-and-set.
//     A record that carries no lease needs only a short wait.
//  3. A record that may have been lost is not free. It becomes a placeholder, to
//     which rule 2 applies, and which a holder with a valid lease may take back.
//  4. A token is above every token seen, and at least the time in microseconds.
//  5. A release writes the next term in the name of the next in line, who leads
//     on hearing of it, counting from its own last poll, or else after a write of its own.
//  6. A leader that steps down admits no new work, waits for the work it has,
//     and releases only when all of that has returned.
//  7. A term belongs to a process nonce and a token, never to an ID.
//  8. On a replicated store a lease counts from no later than the last vote that
//     named the server as primary, and a claim holds only after a new vote.
package leader
