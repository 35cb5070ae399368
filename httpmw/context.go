package httpmw

import (
	"context"
	"sync"
	"sync/atomic"
)

// A requestContext is context.WithCancelCause put off until somebody waits or
// cancels: made for every request, it would be most of the guard's cost. It needs
// a release only if its parent outlives it.
type requestContext struct {
	context.Context
	once  sync.Once
	made  atomic.Bool
	child context.Context
	stop  context.CancelCauseFunc
}

func (c *requestContext) force() context.Context {
	c.once.Do(func() {
		c.child, c.stop = context.WithCancelCause(c.Context)
		c.made.Store(true)
	})
	return c.child
}

func (c *requestContext) cancel(cause error) {
	c.force()
	c.stop(cause)
}

// release ends the context, if it was ever made.
func (c *requestContext) release() {
	if c.made.Load() {
		c.stop(nil)
	}
}

func (c *requestContext) Done() <-chan struct{} { return c.force().Done() }

func (c *requestContext) Err() error {
	if c.Context.Err() != nil { // the parent reads the lease's clock
		<-c.Done()
	}
	if c.made.Load() {
		return c.child.Err()
	}
	return nil
}

func (c *requestContext) Value(key any) any {
	if c.made.Load() {
		return c.child.Value(key) // context.Cause finds the cause this way
	}
	return c.Context.Value(key)
}
