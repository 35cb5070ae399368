package pgfence_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/tenure/tenure/fence/internal/termtest"
	"github.com/tenure/tenure/fence/pgfence"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// A ledger is a fenced table in a database of its own, with two terms of one election.
type ledger struct {
	*testing.T
	server       *testenv.Postgres
	url          string
	pool         *pgxpool.Pool
	early, later context.Context
}

func TestCheck(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "track_commit_timestamp=on")
	for name, run := range map[string]func(ledger){
		"an earlier term cannot commit":               earlierTermIsFenced,
		"nor through database/sql and PgBouncer":      throughSQL,
		"nor from a snapshot that is older":           olderSnapshot,
		"a context must have a token and be live":     badContexts,
		"elections and schemas have their own marks":  marksAreSeparate,
		"one term's transactions run side by side":    sideBySide,
		"a long transaction of the term is left":      longTransaction,
		"an open transaction of an earlier term ends": openTransactionIsEnded,
		"the check is one round trip":                 oneRoundTrip,
		"a commit raises the mark, and nothing else":  markIsRaisedAtCommit,
		"terms that race commit in order":             racingTerms,
		"errors name the fix":                         errorsNameTheFix,
		"many nodes run Schema at once":               schemaAtOnce,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := ledger{T: t, server: server, url: server.Database(t), early: termtest.Begin(t, "billing"), later: termtest.Begin(t, "billing")}
			l.pool = testenv.PostgresPool(t, l.url+"&pool_max_conns=10")
			testenv.SQL(t, l.url, pgfence.Schema+"CREATE TABLE ledger (entry text)")
			run(l)
		})
	}
}

func (l ledger) as(url string) ledger {
	l.pool = testenv.PostgresPool(l, url)
	return l
}

func (l ledger) begin() pgx.Tx {
	tx, err := l.pool.Begin(l.Context())
	testenv.Must(l, err)
	l.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// beginAt returns a transaction that has taken its snapshot.
func (l ledger) beginAt(level string) pgx.Tx {
	tx := l.begin()
	_, err := tx.Exec(l.Context(), "SET TRANSACTION ISOLATION LEVEL "+level+"; SELECT")
	testenv.Must(l, err)
	return tx
}

// open returns a transaction that has passed the check.
func (l ledger) open(ctx context.Context) pgx.Tx {
	l.Helper()
	tx := l.begin()
	testenv.Must(l, pgfence.Check(ctx, tx))
	return tx
}

// write ignores the error of the check, and returns it.
func (l ledger) write(ctx context.Context, entry string) error {
	tx := l.begin()
	err := pgfence.Check(ctx, tx)
	_, _ = tx.Exec(l.Context(), "INSERT INTO public.ledger VALUES ($1)", entry)
	if commitErr := tx.Commit(l.Context()); (commitErr == nil) != (err == nil) {
		l.Errorf("the check returned %v, and the commit %v", err, commitErr)
	}
	return err
}

func (l ledger) wantEntries(want string) {
	l.Helper()
	var got string
	testenv.Must(l, l.pool.QueryRow(l.Context(), "SELECT coalesce(string_agg(entry, ' ' ORDER BY entry), '') FROM ledger").Scan(&got))
	if got != want {
		l.Errorf("the ledger has %q, want %q", got, want)
	}
}

func (l ledger) wantFenced(err error) {
	l.Helper()
	if !errors.Is(err, leader.ErrFenced) {
		l.Errorf("got %v, want ErrFenced", err)
	}
}

func (l ledger) wantError(err error, part string) {
	l.Helper()
	if !strings.Contains(fmt.Sprint(err), part) || errors.Is(err, leader.ErrFenced) {
		l.Errorf("got %v, want an error with %q", err, part)
	}
}

func earlierTermIsFenced(l ledger) {
	testenv.Must(l, l.write(l.early, "a"))
	testenv.Must(l, l.write(l.later, "b"))
	l.wantFenced(l.write(l.early, "late"))
	l.wantFenced(l.write(termtest.Ended(l.early), "late"))
	l.wantEntries("a b")
}

func throughSQL(l ledger) {
	db, err := sql.Open("pgx", strings.Replace(l.url, l.server.Addr, testenv.StartPgBouncer(l, l.server.Addr), 1))
	testenv.Must(l, err)
	defer db.Close()
	write := func(ctx context.Context, entry string) error {
		tx, err := db.Begin()
		testenv.Must(l, err)
		_, err = tx.Exec("INSERT INTO ledger VALUES ('" + entry + "')")
		testenv.Must(l, err)
		defer tx.Commit() //nolint:errcheck // The entries show what it did.
		return pgfence.CheckSQL(ctx, tx)
	}
	testenv.Must(l, write(l.early, "a"))
	testenv.Must(l, write(l.later, "b"))
	testenv.Must(l, write(l.later, "c"))
	l.wantFenced(write(l.early, "late"))
	l.wantError(write(l.Context(), "none"), "no fencing token")
	l.wantEntries("a b c")
}

func olderSnapshot(l ledger) {
	for _, first := range []string{"without a mark", "with one"} {
		early, later := termtest.Begin(l, first), termtest.Begin(l, first)
		if first == "with one" {
			testenv.Must(l, l.write(early, ""))
		}
		tx := l.beginAt("REPEATABLE READ")
		testenv.Must(l, l.write(later, ""))
		l.wantError(pgfence.Check(early, tx), "could not serialize")
	}
}

func badContexts(l ledger) {
	l.wantError(l.write(l.Context(), "none"), "no fencing token")
	l.wantError(l.write(termtest.Ended(l.later), "ended"), "canceled")
	testenv.Must(l, l.write(l.early, "a"))
	l.wantError(pgfence.Check(l.early, nil), "nil")
	l.wantError(pgfence.CheckSQL(l.early, nil), "nil")
	l.wantEntries("a")
}

func marksAreSeparate(l ledger) {
	testenv.SQL(l, l.url, "CREATE SCHEMA staging; SET search_path = staging;"+pgfence.Schema)
	otherSchema := l.as(l.url + "&search_path=staging").open(l.early)
	otherElection := l.open(termtest.Begin(l, `it's \ "odd"`+strings.Repeat("é", 122)))
	testenv.Must(l, l.write(termtest.Begin(l, "billing"), ""))
	testenv.Must(l, otherSchema.Commit(l.Context()))
	testenv.Must(l, otherElection.Commit(l.Context()))
}

// None of the transactions ends before all have passed the check.
func sideBySide(l ledger) {
	for _, level := range []string{"READ COMMITTED", "REPEATABLE READ"} {
		early, later := termtest.Begin(l, level), termtest.Begin(l, level)
		for _, term := range []context.Context{early, later, later} { // without a mark, below it, and at it
			ctx, cancel := context.WithTimeout(term, testenv.Patience)
			txs := []pgx.Tx{l.beginAt(level), l.beginAt(level), l.beginAt(level)}
			for _, tx := range txs {
				testenv.Must(l, pgfence.Check(ctx, tx))
			}
			for _, tx := range txs {
				testenv.Must(l, tx.Commit(ctx))
			}
			cancel()
		}
		l.wantFenced(l.write(early, "late"))
	}
}

func longTransaction(l ledger) {
	testenv.Must(l, l.write(l.early, "a"))
	long := l.open(l.later)
	l.wantFenced(l.write(l.early, "late"))
	testenv.Must(l, l.write(l.later, "b"))
	time.Sleep(time.Second)
	l.wantFenced(l.write(l.early, "late"))
	testenv.Must(l, l.write(l.later, "c"))
	testenv.Must(l, long.Commit(l.Context()))
	l.wantEntries("a b c")
}

func markIsRaisedAtCommit(l ledger) {
	for _, setting := range []string{"SET LOCAL search_path = ''", "SET LOCAL session_replication_role = replica", "SET CONSTRAINTS ALL IMMEDIATE"} {
		early, later := termtest.Begin(l, setting), termtest.Begin(l, setting)
		testenv.Must(l, l.open(later).Rollback(l.Context()))
		testenv.Must(l, l.write(early, ""))
		first, second := l.open(later), l.open(later)
		testenv.Must(l, first.Rollback(l.Context()))
		_, err := second.Exec(l.Context(), setting)
		testenv.Must(l, err)
		testenv.Must(l, second.Commit(l.Context()))
		l.wantFenced(l.write(early, "late"))
	}
}

func openTransactionIsEnded(l ledger) {
	for _, state := range []string{"creating the mark", "raising it", "at the mark", "in a long statement"} {
		before, early, later := termtest.Begin(l, state), termtest.Begin(l, state), termtest.Begin(l, state)
		switch state {
		case "raising it":
			testenv.Must(l, l.open(before).Commit(l.Context()))
		case "at the mark", "in a long statement":
			testenv.Must(l, l.open(early).Commit(l.Context()))
		}
		stalled, wake, woke := l.open(early), make(chan struct{}), make(chan error)
		go func() {
			if state == "in a long statement" {
				_, _ = stalled.Exec(l.Context(), "SELECT pg_sleep(60)")
			}
			<-wake
			woke <- stalled.Commit(l.Context())
		}()
		ctx, cancel := context.WithTimeout(later, testenv.Patience)
		testenv.Must(l, l.write(ctx, ""))
		cancel()
		close(wake)
		if <-woke == nil {
			l.Errorf("a transaction that was %s committed", state)
		}
	}
}

// A countingConn counts its writes, of which pgx makes one for each round trip.
type countingConn struct {
	net.Conn
	writes int
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.writes++
	return c.Conn.Write(p)
}

func oneRoundTrip(l ledger) {
	config, counted := l.pool.Config().ConnConfig, &countingConn{}
	config.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		counted.Conn = conn
		return counted, nil
	}
	conn, err := pgx.ConnectConfig(l.Context(), config)
	testenv.Must(l, err)
	defer conn.Close(l.Context())
	tx, err := conn.Begin(l.Context())
	testenv.Must(l, err)
	counted.writes = 0
	testenv.Must(l, pgfence.Check(l.later, tx))
	if counted.writes != 1 {
		l.Errorf("it took %d", counted.writes)
	}
}

func errorsNameTheFix(l ledger) {
	testenv.SQL(l, l.url, "CREATE ROLE app LOGIN PASSWORD 'app'; CREATE ROLE former LOGIN PASSWORD 'former'")
	app, former := l.as(l.url+"&user=app&password=app"), l.as(l.url+"&user=former&password=former")
	l.wantError(app.write(l.later, ""), "SELECT, INSERT, UPDATE and DELETE on tenure_fence and tenure_fence_pending")
	testenv.SQL(l, l.url, "GRANT SELECT, INSERT, UPDATE, DELETE ON tenure_fence, tenure_fence_pending, ledger TO app, former")
	former.open(l.early)
	l.wantError(app.write(l.later, ""), "pg_signal_backend")
	testenv.SQL(l, l.url, "GRANT pg_signal_backend TO app")
	testenv.Must(l, app.write(l.later, ""))

	l.wantError(l.as(l.url+"&default_transaction_read_only=on").write(l.later, ""), "read-write")
	testenv.SQL(l, l.url, "DROP TABLE tenure_fence")
	l.wantError(l.write(l.later, ""), "run pgfence.Schema")
	testenv.SQL(l, l.url, "CREATE TABLE tenure_fence (id int)")
	l.wantError(l.write(l.later, ""), "rename it")
	testenv.SQL(l, l.url, "DROP FUNCTION tenure_fence_check")
	l.wantError(l.write(l.later, ""), "run pgfence.Schema")
}

func schemaAtOnce(l ledger) {
	testenv.SQL(l, l.url, "DROP TABLE tenure_fence, tenure_fence_pending")
	var nodes sync.WaitGroup
	for range 8 {
		nodes.Go(func() {
			if _, err := l.pool.Exec(l.Context(), pgfence.Schema); err != nil {
				l.Error(err)
			}
		})
	}
	nodes.Wait()
}
