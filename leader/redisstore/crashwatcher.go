package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
)

const (
	crashWatchers    = 3 // how many at the head of a line watch the holder's connection
	crashWatchPeriod = 15 * time.Millisecond
)

// The script's key only steers it to the right server behind a proxy.
var countSubscribers = redis.NewScript(`return redis.call('PUBSUB', 'NUMSUB', ARGV[1])[2]`)

// A crashWatcher polls the liveness channels of holders that use crash detection,
// since Redis does not announce that a connection has closed. That costs one request
// per holding process and period, whatever the number of elections. It only wakes
// sessions: whether a holder is gone is decided together with reading its record.
type crashWatcher struct {
	batcher *batcher
	tasks   *tasks

	mu       sync.Mutex
	channels map[*session]string          // what each session watches
	watchers map[string]map[*session]bool // by channel; each entry has a goroutine
}

// follow makes s watch the holder in snap, if it should, and no other.
func (w *crashWatcher) follow(s *session, snap snapshot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.watchers[w.channels[s]], s)
	delete(w.channels, s)
	channel := snap.liveness
	if channel == "" || snap.Gone || snap.Nonce == s.self.Nonce || !s.nearHead.Load() || s.closed.Load() || s.route.Load().crashes != w {
		return
	}
	if w.watchers[channel] == nil {
		w.watchers[channel] = map[*session]bool{}
		w.tasks.start(func() { w.watch(channel, s.keys[:1]) })
	}
	w.channels[s], w.watchers[channel][s] = channel, true
}

func (w *crashWatcher) watch(channel string, keys []string) {
	for basics.Sleep(w.tasks.ctx, crashWatchPeriod) {
		ctx, cancel := context.WithTimeout(w.tasks.ctx, time.Second)
		subscribers, err := w.batcher.run(ctx, call{script: countSubscribers, keys: keys, args: []any{channel}, urgent: true}, time.Second).Int()
		late := err != nil && ctx.Err() != nil
		cancel()

		w.mu.Lock()
		watchers := w.watchers[channel]
		if len(watchers) > 0 && (subscribers > 0 || late) {
			w.mu.Unlock()
			continue
		}
		delete(w.watchers, channel)
		w.mu.Unlock()
		if err == nil { // after any other error, the sessions' next polls start the watch again
			for s := range watchers {
				s.listener.Wake()
			}
		}
		return
	}
}
