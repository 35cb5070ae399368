package redisstore

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenure/tenure/internal/basics"
)

const (
	pingInterval = 2 * time.Second
	quietLimit   = 5 * time.Second // a connection that is silent for this long is replaced
	maxRedial    = time.Second
	deniedRedial = time.Minute
)

// A subscriber receives the announcements of all of a store's elections over one
// connection, which it keeps for as long as there is a session.
type subscriber struct {
	client         func() plainClient
	tasks          *tasks
	livenessPrefix string        // empty without crash detection
	changed        chan struct{} // signals that dirty has grown

	mu       sync.Mutex
	sessions map[string][]*session // by channel; the slices are never changed in place
	dirty    map[string]bool       // channels to subscribe to, or to leave
	stop     context.CancelFunc    // nil while there is no session
	liveness string                // the current connection's own channel, once Redis has confirmed it

	drop     context.CancelFunc // ends the current connection
	dialled  time.Time          // when the current connection was begun
	server   string             // the replication ID in the last reply to a script
	answered time.Time          // when that reply came
}

func (sub *subscriber) add(s *session) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for _, channel := range []string{s.channel, s.presence()} {
		sub.sessions[channel] = append(slices.Clip(sub.sessions[channel]), s)
		sub.mark(channel)
	}
	if sub.stop == nil {
		var ctx context.Context
		ctx, sub.stop = context.WithCancel(sub.tasks.ctx)
		sub.tasks.start(func() { sub.run(ctx) })
	}
}

func (sub *subscriber) remove(s *session) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for _, channel := range []string{s.channel, s.presence()} {
		sub.sessions[channel] = slices.DeleteFunc(slices.Clone(sub.sessions[channel]), func(other *session) bool { return other == s })
		if len(sub.sessions[channel]) == 0 {
			delete(sub.sessions, channel)
			sub.mark(channel)
		}
	}
	if len(sub.sessions) == 0 && sub.stop != nil {
		sub.stop()
		sub.stop, sub.liveness = nil, ""
		clear(sub.dirty)
	}
}

func (sub *subscriber) mark(channel string) {
	sub.dirty[channel] = true
	select {
	case sub.changed <- struct{}{}:
	default:
	}
}

func (sub *subscriber) idle() bool {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	return len(sub.sessions) == 0
}

func (sub *subscriber) currentLiveness() string {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	return sub.liveness
}

// answeredBy replaces a connection that has outlived a change of server. After an
// endpoint's failover it would stay with the old primary, where no script sees it.
func (sub *subscriber) answeredBy(server string) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if server != sub.server && sub.drop != nil && sub.dialled.Before(sub.answered) {
		sub.drop()
	}
	sub.server, sub.answered = server, time.Now()
}

func (sub *subscriber) run(ctx context.Context) {
	for wait := time.Duration(0); basics.Sleep(ctx, wait); {
		began := time.Now()
		err := sub.connect(ctx)
		switch {
		case redis.HasErrorPrefix(err, "NOPERM"):
			wait = deniedRedial // the ACL allows no channels, and polling is enough to elect
		case time.Since(began) > maxRedial:
			wait = 0
		default:
			wait = min(2*wait+10*time.Millisecond, maxRedial)
		}
	}
}

// connect serves one connection until it fails or ctx ends.
func (sub *subscriber) connect(ctx context.Context) error {
	var liveness string
	if sub.livenessPrefix != "" {
		liveness = sub.livenessPrefix + rand.Text()
	}
	ctx, cancel := context.WithCancel(ctx)
	sub.mu.Lock()
	if ctx.Err() == nil { // otherwise a later connection may already be the current one
		sub.drop, sub.dialled = cancel, time.Now()
	}
	sub.mu.Unlock()
	ps := sub.client().Subscribe(ctx)
	hangUp := sync.OnceFunc(func() {
		cancel()
		sub.cut(liveness)
		_ = ps.Close() // it has failed, or is no longer needed
	})
	defer hangUp()
	if err := ps.Ping(ctx); err != nil {
		return err
	}

	// After an error go-redis dials again before it returns. A context that has
	// already ended stops that and nothing else, so that a cut is reported at once.
	noDial, end := context.WithCancel(context.Background())
	end()
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		defer hangUp()
		sub.write(ctx, noDial, ps, liveness)
	})
	for {
		msg, err := ps.ReceiveTimeout(noDial, quietLimit)
		if err != nil {
			hangUp()
			return err
		}
		switch msg := msg.(type) {
		case *redis.Message:
			if snap, err := parseRecord(msg.Payload); err == nil {
				for _, s := range sub.sessionsOn(msg.Channel) {
					s.announce(snap)
				}
			}
		case *redis.Subscription:
			if msg.Kind == "subscribe" {
				sub.confirm(ctx, msg.Channel, liveness)
			}
		}
	}
}

// write keeps the connection's channels in step with the sessions.
func (sub *subscriber) write(ctx, noDial context.Context, ps *redis.PubSub, liveness string) {
	if liveness != "" && ps.Subscribe(noDial, liveness) != nil {
		return
	}
	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	for all := true; ; all = false {
		join, leave := sub.pending(ctx, all)
		if len(join) > 0 && ps.Subscribe(noDial, join...) != nil || len(leave) > 0 && ps.Unsubscribe(noDial, leave...) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-sub.changed:
		case <-ping.C:
			if ps.Ping(noDial) != nil {
				return
			}
		}
	}
}

// pending returns the channels that have changed, or all of them. Sorted, an
// election's channel is joined before the presence channels that extend its name.
func (sub *subscriber) pending(ctx context.Context, all bool) (join, leave []string) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if ctx.Err() != nil {
		return nil, nil // the changes are for the next connection
	}
	if all {
		clear(sub.dirty)
		for channel := range sub.sessions {
			sub.dirty[channel] = true
		}
	}
	for channel := range sub.dirty {
		if sub.sessions[channel] != nil {
			join = append(join, channel)
		} else {
			leave = append(leave, channel)
		}
	}
	sub.dirty = map[string]bool{}
	slices.Sort(join)
	return join, leave
}

func (sub *subscriber) sessionsOn(channel string) []*session {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	return sub.sessions[channel]
}

// confirm notes that Redis has accepted a channel. A session then polls, to catch
// up with what it missed and to be noted as connected.
func (sub *subscriber) confirm(ctx context.Context, channel, liveness string) {
	sub.mu.Lock()
	if channel == liveness && ctx.Err() == nil {
		sub.liveness = liveness
	}
	sessions := sub.sessions[channel]
	sub.mu.Unlock()
	if len(sessions) == 1 && sessions[0].presence() == channel {
		sessions[0].listener.Wake()
	}
}

// cut withdraws a liveness channel, and then tells the sessions that may have named it in a record.
func (sub *subscriber) cut(liveness string) {
	var told []*session
	sub.mu.Lock()
	if liveness != "" && sub.liveness == liveness {
		sub.liveness = ""
		for channel, sessions := range sub.sessions {
			if sessions[0].channel == channel {
				told = append(told, sessions...)
			}
		}
	}
	sub.mu.Unlock()
	for _, s := range told {
		s.listener.Cut()
	}
}
