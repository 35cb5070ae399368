package zkstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/leader"
)

const (
	// minGrace is how long a nearby server may stay silent after a request has timed out.
	minGrace = 500 * time.Millisecond
	// clockLife is how long a reading of the servers' clock is used. It bounds the
	// time for which a step of that clock distorts ages.
	clockLife = time.Minute
)

var (
	errHungUp       = errors.New("the connection was closed: the server may be down, lack a quorum, or expect TLS (zks://)")
	errSilent       = errors.New("no answer: the server may be cut off, or lack a quorum")
	errNotZooKeeper = errors.New("the answer is not ZooKeeper's: check the port, and whether it expects TLS (zks://)")
)

// A conn is one connection with a ZooKeeper session of its own. The client is
// never allowed to reconnect: it would send queued calls in a later session, and
// be refused for ever by a server that has lost data. So whatever was learned
// over a conn comes from one unbroken history.
//
// The session of a broken conn is left to expire. Its znodes keep classic nodes
// out until the next conn has replaced them.
type conn struct {
	store   *Store
	ctx     context.Context // ends with the connection
	drop    context.CancelCauseFunc
	needs   needs // those that it meets
	client  *zk.Conn
	socket  *socket
	sending sync.Mutex

	grace    time.Duration // minGrace, and twice the round trip
	timedOut chan struct{} // tells supervise that a request has

	server    string // changes whenever the servers may have lost data
	firstZxid int64  // of a write made when the connection was new
	clock     atomic.Pointer[clockReading]
}

// A clockReading is the servers' clock at a time of ours.
type clockReading struct {
	millis int64
	at     time.Time
}

// newConn begins a session on raw, and gives up when the server has been silent
// for as long as patience. It closes raw if it fails.
func (s *Store) newConn(raw net.Conn, n needs, patience time.Duration) (*conn, error) {
	c := &conn{store: s, needs: n, timedOut: make(chan struct{}, 1)}
	c.ctx, c.drop = context.WithCancelCause(s.ctx)
	c.socket = &socket{Conn: raw, drop: c.drop, sent: make(chan struct{}, 1)}
	client, events, err := zk.Connect([]string{raw.RemoteAddr().String()}, n.session,
		zk.WithHostProvider(c.socket), zk.WithDialer(c.socket.dial),
		zk.WithLogger(log.New(io.Discard, "", 0)), zk.WithMaxConnBufferSize(2*leader.MaxValueSize),
		zk.WithEventCallback(func(e zk.Event) {
			if e.Type == zk.EventSession && (e.State == zk.StateDisconnected || e.State == zk.StateExpired) {
				c.drop(errHungUp)
			}
		}))
	if err != nil {
		c.drop(err)
		return nil, errors.Join(err, raw.Close())
	}
	c.client = client
	s.tasks.Go(func() {
		<-c.ctx.Done()
		if s.ctx.Err() == nil {
			_ = raw.Close() // before the client can end the session
		}
		client.Close()
		_ = raw.Close()
		for range events { // closed when the client's goroutines have ended
		}
	})

	ready := make(chan struct{})
	defer close(ready)
	s.tasks.Go(func() { c.dropIfSilent(patience, ready) })
	if err := c.handshake(); err != nil {
		err = c.explain(err)
		if c.ctx.Err() == nil {
			client.Close() // the session owns nothing
		}
		c.drop(err)
		return nil, err
	}
	return c, nil
}

// handshake logs in, and learns which servers answer and what their clock says.
func (c *conn) handshake() error {
	if login := c.store.login; login != "" {
		if err := c.addAuth(login).wait().err; err != nil {
			return err
		}
	}
	members := c.get("/zookeeper/config", false) // leaves once the session exists
	start := time.Now()
	zxid, err := c.probe()
	c.grace = minGrace + 2*time.Since(start)
	if errors.Is(err, zk.ErrNoNode) && c.needs.write {
		if err = c.makeRoot(); err == nil {
			zxid, err = c.probe()
		}
	}
	if err != nil {
		if c.needs.write {
			return err
		}
		return context.Cause(c.ctx) // a reader needs neither a root nor the right to write
	}
	c.needs.write, c.firstZxid = true, zxid

	// An ensemble begins an epoch, the upper half of a zxid, with each leader that
	// it elects. A single server has an empty configuration and no epochs, but
	// numbers its sessions from the time of its start, shifted by 16 bits.
	c.server = fmt.Sprintf("epoch-%x", zxid>>32)
	if m := members.wait(); zxid>>32 == 0 || m.err == nil && len(m.data) == 0 {
		c.server = fmt.Sprintf("start-%x", uint64(c.client.SessionID())>>16)
	}
	return context.Cause(c.ctx)
}

// probe makes a write that leaves nothing behind, and returns its zxid. Only a write
// tells the servers' time. It uses a leader's ACL, so that servers which would refuse
// a leader are found out at once.
func (c *conn) probe() (zxid int64, err error) {
	path := c.store.root + "/" + probeName
	r := c.multi(
		&zk.CreateRequest{Path: path, Acl: c.store.leaderACL()},
		&zk.SetDataRequest{Path: path, Version: anyVersion},
		&zk.DeleteRequest{Path: path, Version: anyVersion},
	).wait()
	if r.err != nil {
		return 0, r.err
	}
	return r.results[1].Stat.Mzxid, nil
}

// makeRoot creates the root and those of its parents that are missing.
func (c *conn) makeRoot() error {
	path := ""
	for _, part := range strings.Split(c.store.root, "/")[1:] {
		path += "/" + part
		// Creating a znode that exists can be denied, so look first.
		if c.stat(path).wait().err == nil {
			continue
		}
		err := c.multi(&zk.CreateRequest{Path: path, Acl: c.store.acl()}).wait().err
		if err != nil && !errors.Is(err, zk.ErrNodeExists) {
			return fmt.Errorf("creating %s: %w", path, err)
		}
	}
	return nil
}

// refreshClock reads the servers' clock, unless a write has done so lately.
func (c *conn) refreshClock() {
	if last := c.clock.Load(); last == nil || time.Since(last.at) > clockLife {
		_, _ = c.probe() // after a failure, ages rest on the last reading or stay unknown
	}
}

// age returns how long ago a znode was written, by the servers' clock. Only a
// connection that cannot write may return [leader.AgeUnknown].
func (c *conn) age(stat *zk.Stat) time.Duration {
	last := c.clock.Load()
	if last == nil {
		return leader.AgeUnknown
	}
	return max(0, time.Duration(last.millis-stat.Mtime)*time.Millisecond+time.Since(last.at))
}

// noteTimeout has the connection dropped unless its server answers soon.
func (c *conn) noteTimeout() {
	select {
	case c.timedOut <- struct{}{}:
	default:
	}
}

// supervise waits for the connection to end, and returns why it has. After a request
// has timed out it tests the server, since the client would wait for most of a
// session before it gave up on one.
func (c *conn) supervise() error {
	for {
		select {
		case <-c.timedOut:
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
		// Answers come in order, so none comes while a write is waiting for a quorum.
		answered := make(chan struct{})
		c.store.tasks.Go(func() {
			c.stat("/").wait()
			close(answered)
		})
		c.dropIfSilent(c.grace, answered)
	}
}

// dropIfSilent waits for done, and drops the connection if nothing arrives on it for
// as long as patience. A server that is slow, but keeps answering, is kept.
func (c *conn) dropIfSilent(patience time.Duration, done <-chan struct{}) {
	for {
		before := c.socket.reads.Load()
		select {
		case <-done:
			return
		case <-time.After(patience):
		}
		if c.socket.reads.Load() == before {
			c.drop(errSilent)
			return
		}
	}
}

// explain puts the cause, or the cure, in the place of one of the client's errors.
func (c *conn) explain(err error) error {
	switch {
	case errors.Is(err, zk.ErrInvalidACL), errors.Is(err, zk.ErrAuthFailed):
		return fmt.Errorf("%w: the server has no digest provider, which logins and the leader's znode need: "+
			"remove DigestAuthenticationProvider.enabled=false from its settings", err)
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case errors.Is(err, zk.ErrNoAuth):
		return fmt.Errorf("%w: an ACL denies access: check the user and password in the URL, and the ACL of the root", err)
	}
	return err
}
