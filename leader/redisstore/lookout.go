package redisstore

import (
	"context"
	_ "embed"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
)

const (
	lookouts      = 3 // how many at the head of a line watch the holder's connection
	lookoutPeriod = 15 * time.Millisecond
)

//go:embed link.lua
var linkSource string

var linkScript = redis.NewScript(linkSource)

// A lookout watches the connections of holders that use crash detection, since
// Redis does not announce that one has closed. It costs one request per holding
// process and period, whatever the number of elections. It only wakes sessions:
// whether a holder is gone is decided together with reading its record.
type lookout struct {
	batcher *batcher
	tasks   *tasks

	mu       sync.Mutex
	links    map[*session]string
	watchers map[string]map[*session]bool // by link; each entry has a goroutine
}

// follow makes s watch the holder in snap, if it should, and no other.
func (l *lookout) follow(s *session, snap snapshot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	link := snap.link
	if snap.Gone || snap.Nonce == s.self.Nonce || !s.nextUp.Load() || s.closed.Load() || s.route.Load().lookout != l {
		link = ""
	}
	delete(l.watchers[l.links[s]], s)
	delete(l.links, s)
	if link == "" {
		return
	}
	if l.watchers[link] == nil {
		l.watchers[link] = map[*session]bool{}
		l.tasks.start(func() { l.watch(link, s.keys[:1]) })
	}
	l.links[s], l.watchers[link][s] = link, true
}

func (l *lookout) watch(link string, keys []string) {
	for basics.Sleep(l.tasks.ctx, lookoutPeriod) {
		ctx, cancel := context.WithTimeout(l.tasks.ctx, time.Second)
		reply := make(chan *redis.Cmd, 1)
		l.batcher.start(&job{ctx: ctx, script: linkScript, keys: keys, args: []any{link}, done: func(c *redis.Cmd) { reply <- c }})
		n, err := (<-reply).Int()
		cancel()

		l.mu.Lock()
		watchers := l.watchers[link]
		done := len(watchers) == 0 || err != nil || n == 0
		if done {
			delete(l.watchers, link)
		}
		l.mu.Unlock()
		if done {
			// After an error, the sessions' next polls start the watch again.
			for s := range watchers {
				if err == nil {
					s.listener.Wake()
				}
			}
			return
		}
	}
}
