// Package term has what the fences share: finding the term of a context, and
// saying why it may not write.
package term

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/leader"
)

// cleanupTimeout bounds the requests that are sent although a context has ended.
const cleanupTimeout = time.Second

// A Term is one spell of leadership in one election.
type Term struct {
	Election string
	Token    int64
}

// Of returns the term in which ctx was handed out.
func Of(ctx context.Context) (Term, error) {
	election, ok := leader.Election(ctx)
	if !ok {
		return Term{}, errors.New("the context has no fencing token: use the one that Do, WhileLeader or a guard passes to your function")
	}
	token, _ := leader.Token(ctx)
	return Term{election, token}, nil
}

// Fenced returns the error for a term that a later one has overtaken.
func (t Term) Fenced() error {
	return fmt.Errorf("token %d of election %q: %w", t.Token, t.Election, leader.ErrFenced)
}

// Ended returns the error for a context that has ended. A leader that wakes from a
// pause has such a context, so check runs all the same, to tell whether it is fenced.
func Ended(ctx context.Context, check func(context.Context) error) error {
	detached, cancel := Detach(ctx)
	defer cancel()
	if err := check(detached); errors.Is(err, leader.ErrFenced) {
		return fmt.Errorf("%w (%w)", err, context.Cause(ctx))
	}
	return context.Cause(ctx)
}

// Detach returns a context for a short request that must be sent even if ctx has ended.
func Detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}
