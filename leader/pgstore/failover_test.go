package pgstore_test

import (
	"syscall"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// strand starts a leader and then cuts it off, with most of its lease still to run.
// Before its term the record was free, and beforeTerm saw it so.
func (d database) strand(beforeTerm func()) *leader.Elector {
	d.leaveRecord()
	beforeTerm()
	store := d.open()
	e := testenv.StartElector(d, store, "jobs", leader.WithTTL(2*ttl))
	testenv.Leads(d, e)
	testenv.Must(d, store.Close())
	return e
}

// waitsFor checks that a newcomer distrusts a record that has gone back to free.
func (d database) waitsFor(stranded *leader.Elector) {
	if d.number(`SELECT count(*) FROM tenure_entries WHERE convert_from(data, 'UTF8') LIKE '%"state":"free"%'`) != 1 {
		d.Fatal("the record was not rolled back")
	}
	if found, err := d.open().Inspect(d.Context(), "jobs"); err != nil || found.State != leader.Lost {
		d.Errorf("found %+v, %v", found, err)
	}
	testenv.Leads(d, d.elect(leader.WithTTL(2*ttl)))
	if stranded.IsLeader() {
		d.Error("two lead")
	}
}

func TestCrashThatLosesCommits(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t, "synchronous_commit=off", "wal_writer_delay=10s", "bgwriter_lru_maxpages=0", "autovacuum=off")
	d := database{t, server, server.URL()}
	walWriter := d.number("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
	stranded := d.strand(func() {
		d.sql("CHECKPOINT")
		testenv.Must(t, syscall.Kill(walWriter, syscall.SIGSTOP))
	})
	// When one of its processes dies the server recovers as from a crash, but keeps its start time.
	server.CrashProcess(walWriter)
	d.waitsFor(stranded)
}

func TestRestoreFromDump(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	d := database{t, server, server.URL()}
	stranded := d.strand(func() {
		d.sql("CREATE TABLE entries AS TABLE tenure_entries; CREATE TABLE epoch AS TABLE tenure_epoch")
	})
	d.sql("TRUNCATE tenure_entries, tenure_epoch; INSERT INTO tenure_entries TABLE entries; INSERT INTO tenure_epoch TABLE epoch")
	d.waitsFor(stranded)
}

func TestPromotionOfLaggingStandby(t *testing.T) {
	t.Parallel()
	primary := testenv.StartPostgres(t)
	d, replication := database{t, primary, primary.URL()}, testenv.NewLink(t, primary.Addr)
	var standby *testenv.Postgres
	stranded := d.strand(func() {
		standby = testenv.StartStandby(t, replication.Addr)
		replication.Blackhole()
		refused := d.via(standby.Addr).elect()
		d.failsWith(refused, "the server is a standby", "name the primary")
		_ = refused.Stop(t.Context()) // it has never reached a primary
	})
	// This store finds the primary behind the standby, and later follows it there.
	both := d.via(standby.Addr + "," + primary.Addr).open()
	_, err := both.SwapValue(t.Context(), "key", "", nil, 0)
	testenv.Must(t, err)
	primary.Crash()
	standby.Promote()
	d.via(primary.Addr + "," + standby.Addr).waitsFor(stranded)
	testenv.Leads(t, testenv.StartElector(t, both, "other", leader.WithTTL(ttl)))
}

// A switchover may leave the old primary running, and read-only.
func TestPrimaryTurnsReadOnly(t *testing.T) {
	t.Parallel()
	old, next := testenv.StartPostgres(t), testenv.StartPostgres(t)
	d := database{t, old, testenv.PostgresURL(old.Addr, next.Addr)}
	e := d.elect()
	testenv.Leads(t, e)
	d.sql("ALTER SYSTEM SET default_transaction_read_only = on")
	d.sql("SELECT pg_reload_conf()")
	inspector := database{t, next, next.URL()}.open()
	testenv.Eventually(t, "a term on the new primary", func() bool {
		found, err := inspector.Inspect(t.Context(), "jobs")
		return err == nil && found.ID == e.ID() && e.IsLeader()
	})
}
