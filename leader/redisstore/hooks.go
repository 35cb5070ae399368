package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
)

// A hookCheck keeps a store out of all elections if the application's client has a
// hook that rewrites keys. The store's own connections to a Sentinel group or Cluster
// skip hooks, so environments that rely on one to keep apart would share elections.
type hookCheck struct {
	tried   <-chan struct{} // closed after the first try; nil if no check is needed
	refusal atomic.Pointer[error]
}

// start finds out what becomes of a key. The first try holds up requests for at most
// a second, since the client may be stuck or busy.
func (h *hookCheck) start(t *tasks, rdb redis.UniversalClient, prefix string) {
	firstTry, tried := context.WithTimeout(t.ctx, time.Second)
	h.tried = firstTry.Done()
	t.start(func() {
		for pause := askAgain; ; pause = min(2*pause, time.Minute) {
			key, err := keyAsSent(t.ctx, rdb, prefix)
			if err == nil && key != prefix {
				h.refusal.Store(new(fmt.Errorf("redisstore: the client rewrites keys in a hook, which the store's own connections "+
					"under Sentinel and Cluster do not pass through: name the prefix yourself, as in redisstore.WithPrefix(%q)", key)))
			}
			tried()
			if err == nil || errors.Is(err, redis.ErrClosed) || !basics.Sleep(t.ctx, pause) {
				return
			}
		}
	})
}

// keyAsSent returns what the client's hooks make of key. Most change a command in place,
// which shows even if the command is never sent. Only Redis can tell of the others.
func keyAsSent(ctx context.Context, rdb redis.UniversalClient, key string) (string, error) {
	const echo = "return KEYS[1]"
	ended, end := context.WithCancel(ctx)
	end()
	if args := rdb.Eval(ended, echo, []string{key}).Args(); len(args) == 4 && fmt.Sprint(args[3]) != key {
		return fmt.Sprint(args[3]), nil
	}
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	return rdb.Eval(ctx, echo, []string{key}).Text()
}

// await waits for the first try, and returns the refusal if there is one.
func (h *hookCheck) await(ctx context.Context) error {
	if h.tried == nil {
		return nil
	}
	select {
	case <-h.tried:
	case <-ctx.Done():
		return fmt.Errorf("redisstore: no reply: %w", ctx.Err())
	}
	if err := h.refusal.Load(); err != nil {
		return *err
	}
	return nil
}
