package zkstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/basics"
)

// minSession is the shortest session that a default server grants.
const minSession = 4 * time.Second

var errNotConnected = errors.New("not connected yet")

// needs is what the store's users ask of a connection.
type needs struct {
	session time.Duration // the session's timeout, so that a leader's znode outlives its lease
	write   bool          // a root that exists, and the right to write in it
}

// dialState is what a Store knows of its connection.
type dialState struct {
	needs   needs         // zero until the store's first use
	conn    *conn         // the latest, which may have ended
	dialErr error         // why there is no connection
	changed chan struct{} // closed when conn changes
}

// require starts connecting, and replaces a connection that does not meet n. The
// caller holds the lock.
func (s *Store) require(n needs) error {
	if s.ctx.Err() != nil {
		return errClosed
	}
	if s.needs.session == 0 {
		s.dialErr = errNotConnected
		s.tasks.Go(s.stayConnected)
	}
	s.needs = needs{max(s.needs.session, n.session, minSession), s.needs.write || n.write}
	if c := s.conn; c != nil && (c.needs.session < s.needs.session || s.needs.write && !c.needs.write) {
		c.drop(errNotConnected)
	}
	return nil
}

// connected waits for a connection that meets n.
func (s *Store) connected(ctx context.Context, n needs) (*conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for {
		s.mu.Lock()
		err := s.require(n)
		state := s.dialState
		s.mu.Unlock()
		switch {
		case err != nil:
			return nil, err
		case ctx.Err() != nil:
			return nil, fmt.Errorf("%w: %w", ctx.Err(), state.dialErr)
		case state.conn != nil && state.conn.ctx.Err() == nil:
			return state.conn, nil
		}
		select {
		case <-state.changed:
		case <-s.ctx.Done():
		case <-ctx.Done():
		}
	}
}

// withConn runs job on a connection that meets n, and again on the next one if that
// breaks. The client's calls take no context, so job may go on after withConn has returned.
func withConn[T any](ctx context.Context, s *Store, n needs, job func(*conn) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	for {
		c, err := s.connected(ctx, n)
		if err == nil {
			done := make(chan result, 1)
			go func() {
				value, err := job(c)
				done <- result{value, err}
			}()
			select {
			case r := <-done:
				if r.err == nil {
					return r.value, nil
				}
				err = c.explain(r.err)
			case <-ctx.Done():
			}
			if ctx.Err() != nil {
				c.noteTimeout()
				err = ctx.Err()
			} else if c.ctx.Err() != nil {
				continue
			}
		}
		var none T
		return none, fmt.Errorf("zkstore: %s: %w", s.name, err)
	}
}

// stayConnected tries the servers in turn until the store is closed. It works apart
// from the requests, so one that times out does not throw away a half-made connection.
func (s *Store) stayConnected() {
	failures, timeouts := 0, 0
	for turn := rand.IntN(1 << 16); s.ctx.Err() == nil; turn++ {
		host := s.hosts[turn%len(s.hosts)]
		// A server that is starting, or has no quorum, may never answer a handshake. So
		// patience grows only when it has run out, and not while the servers refuse.
		patience, began := time.Second<<min(timeouts/len(s.hosts), 2), time.Now()
		c, err := s.connect(host, turn/len(s.hosts), patience)
		if err == nil {
			s.mu.Lock()
			s.conn, s.dialErr = c, errNotConnected
			close(s.changed)
			s.changed = make(chan struct{})
			s.mu.Unlock()
			began = time.Now()
			err = c.supervise()
			// A connection that broke at once counts as a failure, so that the pause grows.
			if time.Since(began) > time.Second {
				failures, timeouts = 0, 0
			}
		} else if time.Since(began) >= patience {
			timeouts++
		}
		s.mu.Lock()
		s.dialErr = fmt.Errorf("server %s: %w", host, err)
		s.mu.Unlock()
		basics.Sleep(s.ctx, backoff(failures))
		failures++
	}
}

// backoff returns the pause before another try: from 5 ms to about half a second.
func backoff(failures int) time.Duration {
	pause := 5 * time.Millisecond << min(failures, 6)
	return pause + rand.N(pause)
}

// connect opens a connection to the nth address that the host has now. Patience is
// for one round trip, so that a distant server is not taken for a silent one.
func (s *Store) connect(hostPort string, n int, patience time.Duration) (*conn, error) {
	host, port, _ := net.SplitHostPort(hostPort)
	lookup, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	addrs, err := s.lookupHost(lookup, host)
	if err != nil {
		return nil, err
	}
	slices.Sort(addrs)
	dialer := net.Dialer{Timeout: patience}
	raw, err := dialer.DialContext(s.ctx, "tcp", net.JoinHostPort(addrs[n%len(addrs)], port))
	if err != nil {
		return nil, err
	}
	if config := s.tls.Clone(); config != nil {
		if config.ServerName == "" {
			config.ServerName = host
		}
		handshake, cancel := context.WithTimeout(s.ctx, 2*patience)
		defer cancel()
		secure := tls.Client(raw, config)
		if err := secure.HandshakeContext(handshake); err != nil {
			_ = raw.Close()
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		raw = secure
	}
	s.mu.Lock()
	needs := s.needs
	s.mu.Unlock()
	return s.newConn(raw, needs, patience)
}
