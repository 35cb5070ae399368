// Package pgstore keeps elections in PostgreSQL 13 or later.
//
// The promise of package leader rests on a lease in a table, and not on a session
// or a lock. It holds through a pooler in transaction mode, a crash that loses
// commits, a dropped or restored table, and the promotion of a standby that lags.
// It assumes that the old primary takes no writes once a standby is promoted.
//
// A store has three connections of its own, for any number of elections: one
// reads, one writes and one listens. docs/postgresql.md has the details.
package pgstore

import (
	_ "embed" // for Schema
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
)

// Schema is the SQL that creates the tables tenure_entries and tenure_epoch. A store
// runs it whenever they are missing. If its role may not create tables, run it in a
// migration, and grant the role SELECT, INSERT, UPDATE and DELETE on both.
//
//go:embed schema.sql
var Schema string

const maxPrefix = 256

// An Option configures a [Store].
type Option func(*config) error

type config struct {
	prefix string
	listen *pgxpool.Config // nil to listen where the store writes
}

// WithPrefix keeps the store's elections and values apart from those of stores with
// another prefix in the same tables. The default is the empty prefix.
func WithPrefix(prefix string) Option {
	return func(c *config) error {
		if len(prefix) > maxPrefix || !utf8.ValidString(prefix) || strings.ContainsFunc(prefix, unicode.IsControl) {
			return fmt.Errorf("bad prefix %.64q: use at most %d bytes of UTF-8 without control characters", prefix, maxPrefix)
		}
		c.prefix = prefix
		return nil
	}
}

// WithListenURL names a direct way to the same database, in a form that [Open]
// takes, for the one connection that listens for handovers. Without it a store
// behind a pooler only polls, so a handover takes up to one renew interval.
func WithListenURL(url string) Option {
	return func(c *config) (err error) {
		if c.listen, err = parseConfig(url); err != nil {
			return fmt.Errorf("WithListenURL: %w", err)
		}
		return nil
	}
}

// A Store is a [leader.Store], a [leader.ValueStore] and a [leader.Inspector].
type Store struct {
	*kvstore.Store
	register *register
}

// New returns a store on the database of pool. It does no I/O.
//
// The store makes its own connections from the pool's configuration, with the hooks
// BeforeConnect, AfterConnect and BeforeClose, so a busy application cannot delay a
// renewal. It neither uses nor closes the pool.
func New(pool *pgxpool.Pool, opts ...Option) (*Store, error) {
	if pool == nil {
		return nil, errors.New("pgstore: the pool is nil: pass one, or use Open")
	}
	return newStore(pool.Config(), opts)
}

// Open returns a store on the database that url names. It does no I/O.
//
//	postgres://[user[:password]@]host[:port][,host[:port]...]/database[?option=value...]
//
// It takes what [pgxpool.ParseConfig] takes, which includes keyword/value strings and
// the PG environment variables. Among several hosts it finds the primary.
func Open(url string, opts ...Option) (*Store, error) {
	poolConfig, err := parseConfig(url)
	if err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	return newStore(poolConfig, opts)
}

func newStore(poolConfig *pgxpool.Config, opts []Option) (*Store, error) {
	var c config
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("pgstore: an option is nil: leave it out")
		}
		if err := opt(&c); err != nil {
			return nil, fmt.Errorf("pgstore: %w", err)
		}
	}
	r := newRegister(poolConfig, c)
	return &Store{kvstore.New(r), r}, nil
}

// Join implements [leader.Store].
func (s *Store) Join(name string, c leader.Candidate, l leader.Listener) (leader.Session, error) {
	s.register.client.keepUpWith(c.TTL)
	return s.Store.Join(name, c, l)
}

// Close closes the store's connections and ends its goroutines. Stop the store's
// electors first, so that they can hand over.
func (s *Store) Close() error {
	err := s.Store.Close()
	s.register.client.close()
	return err
}
