package leader

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/tenure/tenure/internal/basics"
)

// Resign drains, hands the term to the next in line and returns; this node stays
// a candidate, and with nobody in line it begins a new term. On a follower it
// returns [ErrNotLeader]. After an error from the store the term has still ended.
//
// If ctx ends first, the handover goes on. Given the context of running work,
// Resign only begins the handover, which cannot finish before that work does.
func (e *Elector) Resign(ctx context.Context) error {
	return e.handOver(ctx, ReasonResigned, Candidate{})
}

// Transfer is [Elector.Resign] with a chosen successor. It fails before draining
// unless exactly one candidate has that ID, and does nothing if that is this
// node. If the candidate leaves during the drain, the term goes to the next in
// line and Transfer returns an error.
func (e *Elector) Transfer(ctx context.Context, id string) error {
	id, err := cleanText("ID", id)
	if err != nil {
		return fmt.Errorf("leader: %w", err)
	}
	if !e.IsLeader() {
		return ErrNotLeader
	}
	successor, err := e.findCandidate(ctx, id)
	if err != nil || successor.Nonce == e.self.Nonce {
		return err
	}
	return e.handOver(ctx, ReasonTransferred, successor)
}

// findCandidate returns the one candidate with this ID, which may be this node.
func (e *Elector) findCandidate(ctx context.Context, id string) (Candidate, error) {
	line, err := e.Candidates(ctx)
	if err != nil {
		return Candidate{}, err
	}
	var matches []Candidate
	for _, c := range append(line, e.self) {
		if c.ID == id {
			matches = append(matches, c)
		}
	}
	switch len(matches) {
	case 0:
		return Candidate{}, fmt.Errorf("leader: none of the %d candidates in line has the ID %q: check it, and that the node is running", len(line), id)
	case 1:
		return matches[0], nil
	}
	return Candidate{}, fmt.Errorf("leader: %d candidates have the ID %q: give each its own with WithID", len(matches), id)
}

// handOver steps down, or joins a handover that is under way to the same end. A zero
// successor stands for the next in line.
func (e *Elector) handOver(ctx context.Context, why Reason, successor Candidate) error {
	var ending *term
	e.update(func(now instant) {
		e.stepDownFor(now, why, successor)
		if t := e.term; t != nil && t.graceful && (successor.Nonce == "" || successor == t.successor) {
			ending = t
		}
	})
	if ending == nil {
		return ErrNotLeader
	}
	if e.workOf(ctx) != nil {
		return nil
	}
	if basics.Await(ctx, ending.settled) {
		return ending.err
	}
	return ctx.Err()
}

// Candidates asks the store who is in line for the next term, and lists the next one
// first. The leader is not in line, and nor is a node that is paused or only observes.
func (e *Elector) Candidates(ctx context.Context) ([]Candidate, error) {
	e.mu.Lock()
	session, role := e.session, e.status.Role
	e.mu.Unlock()
	switch {
	case role == RoleStopped:
		return nil, ErrStopped
	case session == nil:
		return nil, ErrNotStarted
	}
	ctx, cancel := context.WithTimeout(ctx, e.requestTimeout())
	defer cancel()
	line, err := session.Line(ctx)
	if err != nil {
		return nil, fmt.Errorf("leader: listing the candidates: %w", err)
	}
	return line, nil
}

// Pause takes this node out of the line until [Elector.Resume]. A leader first drains
// and hands over, as in [Elector.Resign]. A paused node goes on following the election,
// and does not lead even if nobody else does. Pause may be called before Start.
//
// Pause returns once the store has the node out of line. If it returns an error from
// the store or from ctx, the node is paused all the same, and keeps trying to say so.
// Given the context of running work, Pause only begins the handover.
func (e *Elector) Pause(ctx context.Context) error {
	result := make(chan error, 1)
	e.update(func(now instant) {
		switch {
		case e.stopping:
			result <- ErrStopped
			return
		case e.session == nil:
			result <- nil
		default:
			e.pauses = append(e.pauses, result)
		}
		if !e.paused {
			e.log(slog.LevelInfo, "paused; this node will not lead until it is resumed")
		}
		e.paused = true
		e.stepDown(now, ReasonPaused)
	})
	if e.workOf(ctx) != nil {
		return nil
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Resume undoes [Elector.Pause], and puts the node at the back of the line. It does
// not wait for the store, and does not lift a cordon.
func (e *Elector) Resume() {
	e.update(func(instant) {
		if e.paused {
			e.log(slog.LevelInfo, "resumed")
		}
		e.paused = false
		e.answerPauses(nil)
	})
}

// answerPauses lets the waiting calls of Pause return.
func (e *Elector) answerPauses(err error) {
	for _, result := range e.pauses {
		result <- err
	}
	e.pauses = nil
}
