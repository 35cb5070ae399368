package zkstore

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-zookeeper/zk"
)

// ZooKeeper serves a connection's calls in order, so a write and the reads that must
// follow it can share one round trip. The client has only blocking calls. The methods
// in this file return as soon as their call has left, and [call.wait] gets the reply.

// A call is a request on its way to the server.
type call struct {
	done  chan struct{}
	reply reply
}

// A reply has the fields that belong to its kind of call.
type reply struct {
	err      error
	stat     *zk.Stat
	data     []byte
	children []string
	acl      []zk.ACL
	watch    watch
	results  []zk.MultiResponse
}

// failed reports whether a read failed for another reason than that its znode is missing.
func (r *reply) failed() bool { return r.err != nil && !errors.Is(r.err, zk.ErrNoNode) }

func (c *call) wait() *reply {
	<-c.done
	return &c.reply
}

// parseReply parses the data of the znode at path. A missing znode gives the zero T.
func parseReply[T any](path string, r *reply, parse func([]byte) (T, error)) (parsed T, err error) {
	if r.failed() {
		return parsed, r.err
	}
	if r.err == nil {
		parsed, err = parse(r.data)
	}
	if err != nil {
		err = fmt.Errorf("znode %s %w", path, err)
	}
	return parsed, err
}

// A watch gets one event, before any reply that shows the change.
type watch <-chan zk.Event

// armed reports whether w is set and has not fired.
func (w watch) armed() bool { return w != nil && len(w) == 0 }

// send runs do, which makes one call of the client, until that call has left.
func (c *conn) send(do func(*reply)) *call {
	c.sending.Lock()
	defer c.sending.Unlock()
	select {
	case <-c.socket.sent: // left by a call whose reply came first
	default:
	}
	pending := &call{done: make(chan struct{})}
	go func() {
		defer close(pending.done)
		do(&pending.reply)
	}()
	select {
	case <-c.socket.sent:
	case <-pending.done:
	}
	return pending
}

func (c *conn) addAuth(login string) *call {
	return c.send(func(r *reply) { r.err = c.client.AddAuth("digest", []byte(login)) })
}

// sync makes the server catch up with the ensemble before it serves the next call.
func (c *conn) sync() {
	c.send(func(r *reply) { _, r.err = c.client.Sync("/") })
}

func (c *conn) get(path string, watch bool) *call {
	if watch {
		return c.send(func(r *reply) { r.data, r.stat, r.watch, r.err = c.client.GetW(path) })
	}
	return c.send(func(r *reply) { r.data, r.stat, r.err = c.client.Get(path) })
}

func (c *conn) list(path string, watch bool) *call {
	if watch {
		return c.send(func(r *reply) { r.children, r.stat, r.watch, r.err = c.client.ChildrenW(path) })
	}
	return c.send(func(r *reply) { r.children, r.stat, r.err = c.client.Children(path) })
}

func (c *conn) getACL(path string) *call {
	return c.send(func(r *reply) { r.acl, r.stat, r.err = c.client.GetACL(path) })
}

// stat fails with [zk.ErrNoNode] if the znode is missing, as the other reads do.
func (c *conn) stat(path string) *call {
	return c.send(func(r *reply) {
		var exists bool
		exists, r.stat, r.err = c.client.Exists(path)
		if r.err == nil && !exists {
			r.err = zk.ErrNoNode
		}
	})
}

// getAll reads many znodes. A round trip carries enough of them to be quick, and few
// enough not to hold up the renewals that share the connection.
func (c *conn) getAll(paths []string) []*reply {
	const window = 500
	calls, replies := make([]*call, len(paths)), make([]*reply, len(paths))
	for i, path := range paths {
		if i >= window {
			calls[i-window].wait()
		}
		calls[i] = c.get(path, false)
	}
	for i, call := range calls {
		replies[i] = call.wait()
	}
	return replies
}

// An op is a pointer to one of the requests that [zk.Conn.Multi] takes.
type op = any

const anyVersion = -1

// multi applies all of ops or none. Either outcome has passed through a quorum,
// so reads that follow it are no older than the call.
func (c *conn) multi(ops ...op) *call {
	return c.send(func(r *reply) {
		r.results, r.err = c.client.Multi(ops...)
		for _, result := range r.results {
			if r.err == nil && result.Stat != nil {
				c.clock.Store(&clockReading{result.Stat.Mtime, time.Now()})
				return
			}
		}
	})
}

// isConflict reports whether a write failed because one of its conditions did not hold.
func isConflict(err error) bool {
	return errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNodeExists) ||
		errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNotEmpty)
}
