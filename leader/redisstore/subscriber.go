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

func (b *subscriber) add(s *session) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, channel := range []string{s.channel, s.presence()} {
		b.sessions[channel] = append(slices.Clip(b.sessions[channel]), s)
		b.mark(channel)
	}
	if b.stop == nil {
		var ctx context.Context
		ctx, b.stop = context.WithCancel(b.tasks.ctx)
		b.tasks.start(func() { b.run(ctx) })
	}
}

func (b *subscriber) remove(s *session) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, channel := range []string{s.channel, s.presence()} {
		b.sessions[channel] = slices.DeleteFunc(slices.Clone(b.sessions[channel]), func(other *session) bool { return other == s })
		if len(b.sessions[channel]) == 0 {
			delete(b.sessions, channel)
			b.mark(channel)
		}
	}
	if len(b.sessions) == 0 && b.stop != nil {
		b.stop()
		b.stop, b.liveness = nil, ""
		clear(b.dirty)
	}
}

func (b *subscriber) mark(channel string) {
	b.dirty[channel] = true
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

func (b *subscriber) idle() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.sessions) == 0
}

func (b *subscriber) currentLiveness() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.liveness
}

// answeredBy replaces a connection that has outlived a change of server. After an
// endpoint's failover it would stay with the old primary, where no script sees it.
func (b *subscriber) answeredBy(server string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if server != b.server && b.drop != nil && b.dialled.Before(b.answered) {
		b.drop()
	}
	b.server, b.answered = server, time.Now()
}

func (b *subscriber) run(ctx context.Context) {
	for wait := time.Duration(0); basics.Sleep(ctx, wait); {
		began := time.Now()
		err := b.connect(ctx)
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
func (b *subscriber) connect(ctx context.Context) error {
	var liveness string
	if b.livenessPrefix != "" {
		liveness = b.livenessPrefix + rand.Text()
	}
	ctx, cancel := context.WithCancel(ctx)
	b.mu.Lock()
	b.drop, b.dialled = cancel, time.Now()
	b.mu.Unlock()
	ps := b.client().Subscribe(ctx)
	hangUp := sync.OnceFunc(func() {
		cancel()
		b.cut(liveness)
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
		b.write(ctx, noDial, ps, liveness)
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
				for _, s := range b.sessionsOn(msg.Channel) {
					s.announce(snap)
				}
			}
		case *redis.Subscription:
			if msg.Kind == "subscribe" {
				b.confirm(ctx, msg.Channel, liveness)
			}
		}
	}
}

// write keeps the connection's channels in step with the sessions.
func (b *subscriber) write(ctx, noDial context.Context, ps *redis.PubSub, liveness string) {
	if liveness != "" && ps.Subscribe(noDial, liveness) != nil {
		return
	}
	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	for all := true; ; all = false {
		join, leave := b.pending(ctx, all)
		if len(join) > 0 && ps.Subscribe(noDial, join...) != nil || len(leave) > 0 && ps.Unsubscribe(noDial, leave...) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-b.changed:
		case <-ping.C:
			if ps.Ping(noDial) != nil {
				return
			}
		}
	}
}

// pending returns the channels that have changed, or all of them. Sorted, an
// election's channel is joined before the presence channels that extend its name.
func (b *subscriber) pending(ctx context.Context, all bool) (join, leave []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() != nil {
		return nil, nil // the changes are for the next connection
	}
	if all {
		clear(b.dirty)
		for channel := range b.sessions {
			b.dirty[channel] = true
		}
	}
	for channel := range b.dirty {
		if b.sessions[channel] != nil {
			join = append(join, channel)
		} else {
			leave = append(leave, channel)
		}
	}
	b.dirty = map[string]bool{}
	slices.Sort(join)
	return join, leave
}

func (b *subscriber) sessionsOn(channel string) []*session {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sessions[channel]
}

// confirm notes that Redis has accepted a channel. A session then polls, to catch
// up with what it missed and to be noted as connected.
func (b *subscriber) confirm(ctx context.Context, channel, liveness string) {
	b.mu.Lock()
	if channel == liveness && ctx.Err() == nil {
		b.liveness = liveness
	}
	sessions := b.sessions[channel]
	b.mu.Unlock()
	if len(sessions) == 1 && sessions[0].presence() == channel {
		sessions[0].listener.Wake()
	}
}

// cut withdraws a liveness channel, and then tells the sessions that may have named it in a record.
func (b *subscriber) cut(liveness string) {
	var told []*session
	b.mu.Lock()
	if liveness != "" && b.liveness == liveness {
		b.liveness = ""
		for channel, sessions := range b.sessions {
			if sessions[0].channel == channel {
				told = append(told, sessions...)
			}
		}
	}
	b.mu.Unlock()
	for _, s := range told {
		s.listener.Cut()
	}
}
