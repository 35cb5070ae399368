package redisstore

import (
	"context"
	"io"
	"sync"
	"time"
)

// tasks owns a store's goroutines.
type tasks struct {
	ctx    context.Context // ends when the store is closed
	cancel context.CancelFunc

	mu      sync.Mutex
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start runs f, unless the store is closed.
func (t *tasks) start(f func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Go(f)
	return true
}

// discard closes a client. That may block on TLS, so while the store is open the
// caller is not kept waiting.
func (t *tasks) discard(rdb io.Closer) {
	hangUp := func() { _ = rdb.Close() } // nothing on it is needed any more
	if !t.start(hangUp) {
		hangUp()
	}
}

func (t *tasks) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancel()
}

// wait gives the goroutines a second to end. One that reads from a silent server
// cannot be interrupted, and ends by the client's own timeout.
func (t *tasks) wait() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	go func() {
		t.running.Wait()
		cancel()
	}()
	<-ctx.Done()
}
