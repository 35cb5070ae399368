// Package zkstore keeps elections in ZooKeeper.
//
// The promise of package leader rests on its own lease, and not on ZooKeeper's
// sessions. It holds when a session expires, a server is cut off from its quorum,
// znodes are deleted, or the servers are wiped or restored from a backup and
// restarted. A TTL may be shorter than the servers' shortest session, and must be at
// least ten round trips.
//
// The leader also holds the ephemeral znode root/name, so nodes that run the
// classic recipe can share an election. They know nothing of leases: one of them
// can begin to lead too early if that znode is lost. docs/zookeeper.md has the
// details, and docs/internals/zookeeper.md the stored format.
package zkstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tenure/tenure/internal/storeurl"
	"github.com/tenure/tenure/leader"
)

const exampleURL = "zk://host1:2181,host2:2181/root"

var (
	defaultPorts = map[string]string{"zk": "2181", "zks": "2281"}

	errClosed = errors.New("the store is closed")
	errLeft   = errors.New("the session is closed")
)

// An Option configures a [Store].
type Option func(*config) error

type config struct {
	hosts []string
	root  string // "" or "/a/b"
	login string // "" or "user:password"
	tls   *tls.Config

	// Only tests change these.
	retention  time.Duration
	lookupHost func(ctx context.Context, host string) ([]string, error)
}

// WithTLS connects with TLS, whatever the URL's scheme. Use it for a private
// certificate authority or a client certificate.
func WithTLS(c *tls.Config) Option {
	return func(to *config) error {
		if c == nil {
			return errors.New("the TLS configuration is nil: pass one, or use the scheme zks for the default")
		}
		to.tls = c.Clone()
		return nil
	}
}

// acl returns the ACL of a new znode.
func (c *config) acl() []zk.ACL {
	if c.login != "" {
		return zk.AuthACL(zk.PermAll)
	}
	return zk.WorldACL(zk.PermAll)
}

// leaderACL returns the ACL of the leader's znode.
func (c *config) leaderACL() []zk.ACL { return append(c.acl(), leaderMark) }

// A Store serves any number of elections over one connection. It is also a
// [leader.ValueStore] and a [leader.Inspector].
type Store struct {
	config
	name  string // the URL without credentials
	ctx   context.Context
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	mu sync.Mutex
	dialState
	nextSweep time.Time
}

var (
	_ leader.ValueStore = (*Store)(nil)
	_ leader.Inspector  = (*Store)(nil)
)

// Open returns a store on the servers in the URL. It does no I/O.
//
//	zk://[user:password@]host[:port][,host[:port]...][/root]
//
// The scheme zks uses TLS. A user and password are sent for digest authentication,
// and only that user may then use the znodes that the store creates. The root is
// created if it is missing.
func Open(url string, opts ...Option) (*Store, error) {
	u, err := storeurl.Parse(url, defaultPorts, exampleURL)
	if err != nil {
		return nil, fmt.Errorf("zkstore: %w", err)
	}
	s := &Store{name: u.String(), dialState: dialState{changed: make(chan struct{})}}
	if s.config, err = newConfig(u, opts); err != nil {
		return nil, fmt.Errorf("zkstore: %.300s: %w", u, err)
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	return s, nil
}

func newConfig(u *storeurl.URL, opts []Option) (c config, err error) {
	if len(u.Query) > 0 {
		return c, errors.New("the URL takes no query: write it like " + exampleURL)
	}
	if c.root, err = cleanRoot(u.Path); err != nil {
		return c, err
	}
	if u.User != nil {
		password, _ := u.User.Password()
		if u.User.Username() == "" || password == "" {
			return c, errors.New("digest authentication needs both a user and a password: write zk://user:password@host")
		}
		c.login = u.User.Username() + ":" + password
	}
	c.hosts, c.retention, c.lookupHost = u.Hosts, retention, net.DefaultResolver.LookupHost
	if u.Scheme == "zks" {
		c.tls = &tls.Config{}
	}
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("an option is nil: leave it out")
		}
		if err := opt(&c); err != nil {
			return c, err
		}
	}
	return c, nil
}

// Join implements [leader.Store].
func (s *Store) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.require(needs{session: 2 * c.TTL, write: true}); err != nil {
		return nil, fmt.Errorf("zkstore: %w", err)
	}
	path := leaderPath(s.root, name)
	m := &session{store: s, self: c, listener: l, leaderPath: path, recordPath: path + recordSuffix, jobs: make(chan func())}
	m.ctx, m.stop = context.WithCancelCause(s.ctx)
	s.tasks.Go(m.run)
	return m, nil
}

// Close ends the store's ZooKeeper session and its goroutines. Stop the store's
// electors first, so that they can hand over.
func (s *Store) Close() error {
	s.mu.Lock()
	s.stop(errClosed)
	s.mu.Unlock()
	s.tasks.Wait()
	return nil
}
