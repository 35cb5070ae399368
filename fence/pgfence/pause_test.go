package pgfence_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/fence/pgfence"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
)

const (
	ttl                           = time.Second
	urlVariable, unfencedVariable = "TENURE_WRITER_URL", "TENURE_WRITER_UNFENCED"
)

// pauses is the number of trials. The soak tag raises it.
var pauses = 3

func TestMain(m *testing.M) {
	if url := os.Getenv(urlVariable); url != "" {
		log.Fatal(runWriter(url, os.Getenv(unfencedVariable) == "false"))
	}
	os.Exit(m.Run())
}

// runWriter writes one row after another while it leads, and prints a line when a term's work has returned.
func runWriter(url string, fenced bool) error {
	pool, err := pgxpool.New(context.Background(), fmt.Sprint(url, "&application_name=", os.Getpid()))
	if err != nil {
		return err
	}
	store, err := pgstore.Open(url)
	if err != nil {
		return err
	}
	e, err := leader.New(store, "billing", leader.WithTTL(ttl))
	if err != nil {
		return err
	}
	if err := e.Start(); err != nil {
		return err
	}
	return e.WhileLeader(context.Background(), func(term context.Context) error {
		ctx := context.WithoutCancel(term) // only the fence can stop its commit
		token, _ := leader.Token(ctx)
		for term.Err() == nil {
			_ = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { // the table shows what came of it
				if fenced {
					_ = pgfence.Check(ctx, tx)
				}
				_, err := tx.Exec(ctx, "INSERT INTO writes (token) VALUES ($1)", token)
				time.Sleep(10 * time.Millisecond)
				return err
			})
		}
		fmt.Println("returned from", token)
		return nil
	})
}

// pauseLeaders stops the leader inside a transaction, again and again, until its successor
// has written. It returns how many rows were committed after a later term's first write, and
// ends with the first trial that has any.
func pauseLeaders(t *testing.T, trials int, fenced bool) (late int) {
	url := testenv.StartPostgres(t, "track_commit_timestamp=on").URL()
	testenv.SQL(t, url, pgfence.Schema+writesTable)
	pool := testenv.PostgresPool(t, url)
	number := func(query string, args ...any) (n int) {
		time.Sleep(5 * time.Millisecond)
		testenv.Must(t, pool.QueryRow(t.Context(), query, args...).Scan(&n))
		return n
	}
	const (
		byOthers = "SELECT count(*) FROM writes WHERE writer <> $1::int::text AND at > $2"
		// A stopped process cannot end a transaction that has been idle since it wrote.
		insideTransaction = `SELECT count(*) FROM pg_stat_activity WHERE application_name = $1::int::text
			AND state = 'idle in transaction' AND query LIKE 'INSERT%' AND state_change < now() - $2::interval`
	)
	writers := make([]*testenv.Process, 2)
	for i := range writers {
		writers[i] = testenv.Start(t, testenv.Self(urlVariable+"="+url, fmt.Sprint(unfencedVariable, "=", !fenced)))
	}
	var gaps []time.Duration
	for range trials {
		var paused *testenv.Process
		var began time.Time
		testenv.Eventually(t, "a leader to be stopped inside a transaction", func() bool {
			i := slices.IndexFunc(writers, func(w *testenv.Process) bool { return number(insideTransaction, w.Pid(), "0") > 0 })
			if i < 0 {
				return false
			}
			paused, began = writers[i], time.Now()
			paused.Pause()
			time.Sleep(ttl / 10)
			if number(insideTransaction, paused.Pid(), ttl/20) > 0 {
				return true
			}
			paused.Resume()
			return false
		})
		returns := strings.Count(paused.Output(), "returned from")
		testenv.Eventually(t, "the successor to write", func() bool { return number(byOthers, paused.Pid(), began) > 0 })
		gaps = append(gaps, time.Since(began))
		paused.Resume()
		testenv.Eventually(t, "the paused leader to finish", func() bool { return strings.Count(paused.Output(), "returned from") > returns })
		if late = number(countLate); late > 0 {
			break
		}
	}
	slices.Sort(gaps)
	t.Logf("%d trials, %d rows, %d of them late; from SIGSTOP to the successor's first commit: median %v, most %v",
		len(gaps), number("SELECT count(*) FROM writes"), late, gaps[len(gaps)/2], gaps[len(gaps)-1])
	return late
}

func TestPausedLeaderNeverCommitsAfterItsSuccessor(t *testing.T) {
	t.Parallel()
	if late := pauseLeaders(t, pauses, true); late != 0 {
		t.Errorf("%d rows were committed late", late)
	}
}

func TestWithoutTheFenceItDoes(t *testing.T) {
	t.Parallel()
	// A trial shows nothing if the COMMIT had left, and a busy server had not yet read it.
	if pauseLeaders(t, 5, false) == 0 {
		t.Error("no row was committed late")
	}
}
