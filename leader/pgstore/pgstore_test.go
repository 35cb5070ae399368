package pgstore_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/leaks"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
	"github.com/tenure/tenure/leader/storetest"
)

const (
	// ttl is for tests that wait one out. A busy machine may fail a request or end a term.
	ttl = 2 * time.Second
	// longTTL is for tests that need every request and term to last.
	longTTL = time.Hour
)

var quiet = leader.WithLogger(slog.New(slog.DiscardHandler))

func TestMain(m *testing.M) { leaks.Main(m) }

// A database is an empty one for a single test.
type database struct {
	*testing.T
	server *testenv.Postgres
	url    string
}

// eachWithDatabase runs the cases side by side on one server.
func eachWithDatabase(t *testing.T, cases map[string]func(database)) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(database{t, server, server.Database(t)})
		})
	}
}

// via returns the database as reached through another address.
func (d database) via(addr string) database {
	d.url = strings.Replace(d.url, d.server.Addr, addr, 1)
	return d
}

func (d database) open(opts ...pgstore.Option) *pgstore.Store {
	d.Helper()
	store, err := pgstore.Open(d.url, opts...)
	testenv.Must(d, err)
	testenv.CloseLater(d, store)
	return store
}

// elect starts a node with a store of its own.
func (d database) elect(opts ...leader.Option) *leader.Elector {
	d.Helper()
	return testenv.StartElector(d, d.open(), "jobs", append([]leader.Option{leader.WithTTL(ttl)}, opts...)...)
}

// electAtOnce is elect with longTTL and frequent polls, for an election that has a record.
func (d database) electAtOnce(opts ...pgstore.Option) *leader.Elector {
	d.Helper()
	return testenv.StartElector(d, d.open(opts...), "jobs", leader.WithTTL(longTTL), leader.WithRenewInterval(ttl/10))
}

// leaveRecord leaves the free record of the election "jobs" in the table.
func (d database) leaveRecord(opts ...pgstore.Option) {
	d.Helper()
	store := d.open(opts...)
	testenv.Hold(d, store.Store, "jobs", ttl)() // past pgstore's Join, which would shorten the timeouts
	testenv.Must(d, store.Close())
}

func (d database) sql(statements string) {
	d.Helper()
	testenv.SQL(d, d.url, statements)
}

func (d database) number(query string) (n int) {
	d.Helper()
	pool := testenv.PostgresPool(d, d.url)
	defer pool.Close()
	testenv.Must(d, pool.QueryRow(context.Background(), query).Scan(&n))
	return n
}

// connections counts the stores' connections to the database.
func (d database) connections(where string) int {
	d.Helper()
	return d.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tenure' AND " + where)
}

// renews waits until e has written the given term since the call.
func (d database) renews(e *leader.Elector, token int64) {
	d.Helper()
	began := time.Now()
	testenv.Eventually(d, "the term to be written again", func() bool {
		since := time.Since(began)
		found, err := e.Store().(leader.Inspector).Inspect(d.Context(), "jobs")
		return err == nil && found.State == leader.Held && found.Token == token && found.Age < since && e.IsLeader()
	})
}

func TestContract(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "default_transaction_isolation=serializable", "standard_conforming_strings=off")
	pooler := testenv.StartPgBouncer(t, server.Addr)
	for _, way := range []string{"direct", "PgBouncer", "PgBouncer with a direct listener"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			direct := database{t, server, server.Database(t)}
			url, opts := direct.url, []pgstore.Option{}
			if way != "direct" {
				url = direct.via(pooler).url
			}
			if strings.HasSuffix(way, "listener") {
				opts = append(opts, pgstore.WithListenURL(direct.url))
			}
			storetest.Run(t, func(*testing.T) storetest.Backend {
				return storetest.Backend{
					Open: func() (leader.Store, error) { return pgstore.Open(url, opts...) },
					Lose: func(name string) error {
						return testenv.TrySQL(direct.url, fmt.Sprintf(
							"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; DELETE FROM tenure_entries WHERE name = '%s'", name))
					},
					PollsOnly: way == "PgBouncer",
				}
			})
		})
	}
}
