package pgstore_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
)

func TestConnections(t *testing.T) {
	eachWithDatabase(t, map[string]func(database){
		"three serve many elections beside a full pool": fewConnections,
		"a round trip of a tenth of the TTL":            slowLink,
		"the old ones go silent":                        silentConnections,
		"the server ends them":                          endedConnections,
		"failures to connect are spaced out":            connectingPauses,
		"PgBouncer is polled, and gets no LISTEN":       throughPgBouncer,
		"a dead address to listen on is not fatal":      deadListenURL,
	})
}

// onPool returns a store on a pool whose configuration has been changed.
func (d database) onPool(change func(*pgxpool.Config)) (*pgstore.Store, *pgxpool.Pool) {
	config, err := pgxpool.ParseConfig(d.url)
	testenv.Must(d, err)
	change(config)
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	testenv.Must(d, err)
	d.Cleanup(pool.Close)
	store, err := pgstore.New(pool)
	testenv.Must(d, err)
	testenv.CloseLater(d, store)
	return store, pool
}

// leadMany starts n elections, and waits until each has had a leader.
func (d database) leadMany(store leader.Store, n int, ttl time.Duration) []*leader.Elector {
	electors := make([]*leader.Elector, n)
	for i := range electors {
		electors[i] = testenv.StartElector(d, store, fmt.Sprint("shard-", i), leader.WithTTL(ttl), quiet)
	}
	d.Cleanup(func() { _ = store.Close() }) // so that they do not hand over one by one
	for _, e := range electors {
		testenv.Leads(d, e)
	}
	return electors
}

func fewConnections(d database) {
	d.sql("CREATE SCHEMA app")
	store, pool := d.onPool(func(c *pgxpool.Config) {
		c.MaxConns = 1
		c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "SET search_path = app")
			return err
		}
	})
	busy, err := pool.Acquire(d.Context())
	testenv.Must(d, err)
	defer busy.Release()
	d.leadMany(store, 100, ttl)
	testenv.Eventually(d, "three connections", func() bool { return d.connections("true") == 3 })
	if n := d.number("SELECT count(*) FROM app.tenure_entries WHERE kind = 'record'"); n != 100 {
		d.Errorf("the schema that AfterConnect chose has %d records", n)
	}
	testenv.Must(d, store.Close())
	testenv.Eventually(d, "no connections", func() bool { return d.connections("true") == 0 })
}

func slowLink(d database) {
	const ttl = 6 * time.Second
	// A password makes the handshake longer than a request may take.
	d.sql("CREATE ROLE far LOGIN SUPERUSER PASSWORD 'far'")
	d.url += "&user=far&password=far&sslmode=prefer"
	near := d.open()
	for i := range 20 {
		testenv.Hold(d, near, fmt.Sprint("shard-", i), longTTL)()
	}
	link := testenv.NewLink(d, d.server.Addr)
	link.SetDelay(ttl / 20)
	electors := d.leadMany(d.via(link.Addr).open(), 20, ttl)
	// One after another, the renewals would take two TTLs, and no such moment would come.
	tokens, since := make([]int64, len(electors)), time.Now()
	testenv.Eventually(d, "all terms to be older than a TTL", func() bool {
		for i, e := range electors {
			if info, _ := e.Leader(); !e.IsLeader() || info.Token != tokens[i] {
				tokens[i], since = info.Token, time.Now()
			}
		}
		return time.Since(since) > ttl
	})
}

func silentConnections(d database) {
	old := testenv.NewLink(d, d.server.Addr)
	var route atomic.Pointer[string]
	route.Store(&old.Addr)
	store, _ := d.onPool(func(c *pgxpool.Config) {
		c.ConnConfig.ConnectTimeout = time.Hour
		c.ConnConfig.DialFunc = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, *route.Load())
		}
	})
	e := testenv.StartElector(d, store, "jobs", leader.WithTTL(ttl))
	testenv.Leads(d, e)
	testenv.Eventually(d, "the store to listen", func() bool { return d.connections("query LIKE 'LISTEN%'") > 0 })
	route.Store(&d.server.Addr)
	old.Blackhole()
	began, inspector := time.Now(), d.open()
	testenv.Eventually(d, "a write on a new connection", func() bool {
		time.Sleep(ttl / 100)
		since := time.Since(began)
		found, err := inspector.Inspect(d.Context(), "jobs")
		return err == nil && found.State == leader.Held && found.Age < since-ttl/4 && e.IsLeader()
	})
	if took := time.Since(began); took > 5*time.Second {
		d.Errorf("it took %v, as if the timeouts did not follow the TTL", took)
	}
	listening := "query LIKE 'LISTEN%' AND backend_start > '" + began.Format(time.RFC3339Nano) + "'"
	testenv.Eventually(d, "the store to listen again", func() bool { return d.connections(listening) > 0 })
}

func endedConnections(d database) {
	d.leaveRecord()
	e := d.electAtOnce()
	token := testenv.Leads(d, e)
	d.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tenure'")
	d.renews(e, token)
}

func connectingPauses(d database) {
	var attempts atomic.Int64
	store, _ := d.via(testenv.FreeAddr(d)).onPool(func(c *pgxpool.Config) {
		c.BeforeConnect = func(context.Context, *pgx.ConnConfig) error { attempts.Add(1); return nil }
	})
	began := time.Now()
	for range 5 {
		if _, err := store.Value(d.Context(), "key"); err == nil {
			d.Fatal("read from no server")
		}
	}
	if took := time.Since(began); attempts.Load() != 5 || took < 400*time.Millisecond {
		d.Errorf("%d attempts in %v", attempts.Load(), took)
	}
}

// handOver has two nodes with these options pass a term on.
func (d database) handOver(opts ...pgstore.Option) {
	d.leaveRecord()
	first := d.electAtOnce(opts...)
	testenv.Leads(d, first)
	second := d.electAtOnce(opts...)
	testenv.Follows(d, second, first)
	testenv.Must(d, first.Stop(d.Context()))
	testenv.Leads(d, second)
}

func throughPgBouncer(d database) {
	pooled := d.via(testenv.StartPgBouncer(d, d.server.Addr))
	pooled.handOver()
	// PgBouncer takes its connections to the server in turn.
	for range 10 {
		pooled.sql("DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM pg_listening_channels()); END $$")
	}
}

func deadListenURL(d database) { d.handOver(pgstore.WithListenURL(d.via(testenv.FreeAddr(d)).url)) }
