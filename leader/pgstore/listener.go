package pgstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/leader/kvstore"
)

// channel returns where the changes of records are announced. Any role may notify any
// channel, so the name comes from the epoch, which only readers of the tables know.
// That also keeps the elections of two schemas apart.
func channel(prefix, epoch string) string {
	sum := sha256.Sum256([]byte(epoch + prefix))
	return fmt.Sprintf("tenure_%x", sum[:16])
}

// A listener passes notifications on to the observers of elections.
type listener struct {
	client *client
	prefix string
	direct *pgxpool.Config // from WithListenURL, or nil

	mu        sync.Mutex
	observers map[string]kvstore.Observer // by election
	epoch     string                      // on whose channel it listens
	stop      context.CancelFunc          // ends that
}

func newListener(c *client, config config) *listener {
	return &listener{client: c, prefix: config.prefix, direct: config.listen, observers: map[string]kvstore.Observer{}, stop: func() {}}
}

// Watch implements [kvstore.Watcher]. Listening begins with the next reply from the server.
func (l *listener) Watch(name string, o kvstore.Observer) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.observers[name] = o
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.observers, name)
	}
}

// follow moves the listener to the channel of the epoch that a reply has shown, if any.
func (l *listener) follow(epoch string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch == "" || epoch == l.epoch || len(l.observers) == 0 {
		return
	}
	l.stop()
	ctx, stop := context.WithCancel(l.client.open)
	l.epoch, l.stop = epoch, stop
	l.client.start(func() { l.run(ctx, epoch) })
}

// run listens until ctx ends, unless a pooler is in the way.
func (l *listener) run(ctx context.Context, epoch string) {
	notified := func(_ *pgconn.PgConn, n *pgconn.Notification) { l.announce(epoch, n.Payload) }
	for failing := false; ctx.Err() == nil; basics.Sleep(ctx, l.client.replyTimeout()) {
		cn, err := l.client.connect(ctx, cmp.Or(l.direct, l.client.config), notified)
		// Electors report a failure of the store's own address, but would not notice this one.
		if err != nil && !failing && l.direct != nil && ctx.Err() == nil {
			slog.Warn("pgstore: cannot connect to the address in WithListenURL, so handovers wait for a poll", slog.Any("error", err))
		}
		if failing = err != nil; failing {
			continue
		}
		if cn.pooled && l.direct == nil {
			// LISTEN would succeed, and send the notifications to the pooler's other clients.
			cn.close()
			return
		}
		l.listen(ctx, cn, channel(l.prefix, epoch))
		cn.close()
	}
}

// listen returns when ctx ends or the connection fails. It repeats LISTEN after each
// quiet spell, to find out whether the server still answers.
func (l *listener) listen(ctx context.Context, cn *conn, channel string) {
	subscribe := func() error {
		ctx, cancel := context.WithTimeout(ctx, l.client.replyTimeout())
		defer cancel()
		_, err := query(ctx, cn.PgConn(), "LISTEN "+channel)
		return err
	}
	if subscribe() != nil {
		return
	}
	l.wakeAll()
	for {
		spell, cancel := context.WithTimeout(ctx, l.client.connectTimeout())
		err := cn.PgConn().WaitForNotification(spell)
		cancel()
		if err != nil && subscribe() != nil {
			return
		}
	}
}

// announce takes the lines that swapEntries sends: the name, the revision and the data.
func (l *listener) announce(epoch, payload string) {
	name, rest, _ := strings.Cut(payload, "\n")
	rev, data, _ := strings.Cut(rest, "\n")
	l.mu.Lock()
	o := l.observers[name]
	l.mu.Unlock()
	if o != nil {
		o.Changed(kvstore.Entry{Data: []byte(data), Rev: rev, Epoch: epoch})
	}
}

func (l *listener) wakeAll() {
	l.mu.Lock()
	observers := slices.Collect(maps.Values(l.observers))
	l.mu.Unlock()
	for _, o := range observers {
		o.Missed()
	}
}
