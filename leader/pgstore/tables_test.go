package pgstore_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
)

const countTables = "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'tenure%'"

func TestTables(t *testing.T) {
	eachWithDatabase(t, map[string]func(database){
		"many nodes make them at once":         manyMakeTables,
		"a leader outlives their loss":         leaderOutlivesTables,
		"a role without DDL is told of Schema": roleWithoutDDL,
		"looking creates none":                 lookingCreatesNothing,
		"abandoned elections go away":          abandonedGoAway,
		"the age is the server's":              ageIsTheServers,
		"SELECT is enough to list 10,000":      manyAreListed,
		"prefixes and schemas are kept apart":  keptApart,
		"text stays text through PgBouncer":    textThroughPgBouncer,
		"plans outlast the table's growth":     plansOutlastGrowth,
		"text stays text":                      textStaysText,
		"overlapping batches never deadlock":   overlappingBatches,
	})
}

// They find another node at it, whose transaction takes longer than they wait for a lock.
func manyMakeTables(d database) {
	slow, err := testenv.PostgresPool(d, d.url).Begin(d.Context())
	testenv.Must(d, err)
	defer func() { _ = slow.Rollback(d.Context()) }()
	_, err = slow.Exec(d.Context(), pgstore.Schema)
	testenv.Must(d, err)
	var nodes sync.WaitGroup
	defer nodes.Wait()
	for i := range 16 {
		store := d.open()
		nodes.Go(func() {
			if _, err := store.SwapValue(d.Context(), fmt.Sprint(i), "", nil, 0); err != nil {
				d.Error(err)
			}
		})
	}
	testenv.Eventually(d, "a lock timeout", func() bool { return strings.Contains(d.server.Output(), "lock timeout") })
	testenv.Must(d, slow.Rollback(d.Context()))
}

func leaderOutlivesTables(d database) {
	d.leaveRecord()
	e := d.electAtOnce()
	token := testenv.Leads(d, e)
	for _, loss := range []string{
		"DROP TABLE tenure_entries, tenure_epoch", "DROP TABLE tenure_entries", "DROP TABLE tenure_epoch",
		"TRUNCATE tenure_entries", "TRUNCATE tenure_epoch",
	} {
		d.sql(loss)
		d.renews(e, token)
	}
}

func roleWithoutDDL(d database) {
	d.sql("CREATE ROLE app LOGIN PASSWORD 'hunter2'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	app := d
	app.url = strings.Replace(d.url, "postgres@", "app:hunter2@", 1)
	e := app.elect()
	d.failsWith(e, "permission denied for schema public", "pgstore.Schema")
	d.sql(pgstore.Schema)
	d.failsWith(e, "permission denied for table", "SELECT, INSERT, UPDATE and DELETE")
	d.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON tenure_entries, tenure_epoch TO app")
	testenv.Leads(d, e)
}

func lookingCreatesNothing(d database) {
	store := d.open()
	all, err := store.Elections(d.Context())
	testenv.Must(d, err)
	one, err := store.Inspect(d.Context(), "jobs")
	testenv.Must(d, err)
	value, err := store.Value(d.Context(), "key")
	testenv.Must(d, err)
	if tables := d.number(countTables); len(all) != 0 || one.State != "" || value.Version != "" || tables != 0 {
		d.Errorf("found %v, %v and %v, and left %d tables", all, one, value, tables)
	}
}

// Any open transaction on a server holds back the reuse of space, so this has its own.
func TestWritesDoNotBloatTheTable(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "autovacuum=off")
	d := database{t, server, server.URL()}
	store := d.open()
	var v leader.Value
	for range 500 {
		var err error
		v, err = store.SwapValue(d.Context(), "key", v.Version, []byte(strings.Repeat("x", 300)), 0)
		testenv.Must(d, err)
	}
	if pages := d.number("SELECT pg_relation_size('tenure_entries') / 8192"); pages != 1 {
		d.Errorf("one entry takes %d pages", pages)
	}
}

func abandonedGoAway(d database) {
	store := d.open()
	testenv.Hold(d, store, "jobs", longTTL)
	testenv.LeaveSeat(d, store, "jobs", longTTL)
	_, err := store.SwapValue(d.Context(), "kept", "", nil, 0)
	testenv.Must(d, err)
	d.sql("UPDATE tenure_entries SET written_at = written_at - interval '1 year'")
	testenv.Must(d, store.Sweep(d.Context()))
	if all, kept := d.number("SELECT count(*) FROM tenure_entries"), d.number("SELECT count(*) FROM tenure_entries WHERE name = 'kept'"); all != 1 || kept != 1 {
		d.Errorf("%d entries are left, of which %d were to be kept", all, kept)
	}
}

func ageIsTheServers(d database) {
	d.leaveRecord()
	d.sql("UPDATE tenure_entries SET written_at = now() - interval '1 hour'")
	found, err := d.open().Inspect(d.Context(), "jobs")
	testenv.Must(d, err)
	if found.Age < time.Hour || found.Age > time.Hour+testenv.Patience {
		d.Errorf("the age is %v", found.Age)
	}
}

func manyAreListed(d database) {
	d.leaveRecord()
	d.sql(`INSERT INTO tenure_entries SELECT prefix, kind, name || n, seat, data, rev, previous_rev, written_at
		FROM tenure_entries, generate_series(2, 10000) AS n WHERE kind = 'record'`)
	d.sql("CREATE ROLE operator LOGIN PASSWORD 'operator'; GRANT SELECT ON tenure_entries, tenure_epoch TO operator")
	d.url += "&user=operator&password=operator"
	store := d.open()
	all, err := store.Elections(d.Context())
	testenv.Must(d, err)
	if len(all) != 10000 || all[0].State != leader.Free {
		d.Errorf("listed %d elections", len(all))
	}
	if one, err := store.Inspect(d.Context(), "jobs"); err != nil || one.State != leader.Free {
		d.Errorf("found %+v, %v", one, err)
	}
}

func keptApart(d database) {
	d.sql("CREATE SCHEMA staging")
	staging := d
	staging.url += "&search_path=staging"
	prefix := pgstore.WithPrefix("test:")
	d.leaveRecord()
	e := d.electAtOnce()
	token := testenv.Leads(d, e)
	staging.leaveRecord()
	d.leaveRecord(prefix)
	for _, other := range []*leader.Elector{staging.electAtOnce(), d.electAtOnce(prefix)} {
		testenv.Leads(d, other)
		testenv.Must(d, other.Stop(d.Context()))
	}
	d.renews(e, token)
}

const odd = `'); DROP TABLE x; -- \' \\ $$ $1 $2 "%s" é😀`

func textStaysText(d database) {
	name := odd + strings.Repeat("n", 256-len(odd))
	store := d.open(pgstore.WithPrefix(odd))
	testenv.Hold(d, store, name, longTTL)()
	first := testenv.StartElector(d, d.open(pgstore.WithPrefix(odd)), name, leader.WithTTL(longTTL), leader.WithID(odd))
	testenv.Leads(d, first)
	second := testenv.StartElector(d, store, name, leader.WithTTL(longTTL), leader.WithID(strings.Repeat("<", 256)))
	testenv.Follows(d, second, first)
	testenv.Eventually(d, "both stores to listen", func() bool { return d.connections("query LIKE 'LISTEN%'") == 2 })
	testenv.Must(d, first.Stop(d.Context()))
	testenv.Leads(d, second) // it polls too rarely to do so without a notification
	d.keepsOddValue(store)
}

func textThroughPgBouncer(d database) {
	d.keepsOddValue(d.via(testenv.StartPgBouncer(d, d.server.Addr)).open(pgstore.WithPrefix(odd)))
}

func (d database) keepsOddValue(store *pgstore.Store) {
	_, err := store.SwapValue(d.Context(), odd, "", []byte(odd+"\x00"), 0)
	testenv.Must(d, err)
	if v, err := store.Value(d.Context(), odd); err != nil || string(v.Data) != odd+"\x00" {
		d.Errorf("read %q, %v", v.Data, err)
	}
}

// The statements are prepared while the server knows the table to be tiny.
func plansOutlastGrowth(d database) {
	const rows = 5000
	d.sql(pgstore.Schema + `ALTER TABLE tenure_entries SET (autovacuum_enabled = false);
		INSERT INTO tenure_entries VALUES ('', 'value', 'first', '', '', 'r', '', now()); ANALYZE tenure_entries`)
	store := d.open()
	var v leader.Value
	write := func() {
		var err error
		v, err = store.SwapValue(d.Context(), "key", v.Version, nil, 0)
		testenv.Must(d, err)
	}
	write()
	d.sql(fmt.Sprintf("INSERT INTO tenure_entries SELECT '', 'value', n, '', '', 'r', '', now() FROM generate_series(1, %d) AS n", rows))
	write()
	testenv.Must(d, store.Close())
	const stats = " FROM pg_stat_user_tables WHERE relname = 'tenure_entries'"
	testenv.Eventually(d, "the statistics", func() bool { return d.connections("true") == 0 && d.number("SELECT n_tup_upd"+stats) == 1 })
	if read := d.number("SELECT seq_tup_read + idx_tup_fetch" + stats); read >= rows {
		d.Errorf("two writes read %d rows", read)
	}
}

// Three nodes add to the same 50 counters, each from two goroutines.
func overlappingBatches(d database) {
	const counters, writers = 50, 6
	d.url += "&deadlock_timeout=10ms" // or the lock timeout would resolve one unseen
	stores := []*pgstore.Store{d.open(), d.open(), d.open()}
	var running sync.WaitGroup
	for i := range counters * writers {
		running.Go(func() {
			store, key := stores[i%3], fmt.Sprint(i/writers)
			for range writers { // each conflict is another writer's success
				v, err := store.Value(d.Context(), key)
				if err == nil {
					_, err = store.SwapValue(d.Context(), key, v.Version, append(v.Data, '+'), 0)
				}
				if !errors.Is(err, leader.ErrConflict) {
					if err != nil {
						d.Error(err)
					}
					return
				}
			}
		})
	}
	running.Wait()
	for i := range counters {
		if v, err := stores[0].Value(d.Context(), fmt.Sprint(i)); err != nil || len(v.Data) != writers {
			d.Errorf("counter %d is %q, %v", i, v.Data, err)
		}
	}
}
