package bench

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
)

const (
	postgresHandovers = 100 // for each system
	postgresRest      = 20 * time.Second
	flushed           = "One flushed UPDATE"
)

// startDurablePostgres starts a server that waits for its disk, and names the database in its log.
func startDurablePostgres(b *testing.B) *testenv.Postgres {
	return testenv.StartPostgres(b, "fsync=on", "log_line_prefix=%d ")
}

// A postgresRace is a race in a database of its own.
type postgresRace struct {
	race
	database string
}

func startPostgresRaces(b *testing.B, program string, server *testenv.Postgres, addr string) (races []*postgresRace) {
	for _, s := range []struct{ name, part string }{{"Tenure on PostgreSQL", "tenure"}, {"River", "river"}, {"advisory lock", "advisory"}} {
		r := &postgresRace{race{system: system{name: s.name}, group: newGroup(b)}, s.part}
		testenv.SQL(b, server.URL(), "CREATE DATABASE "+r.database)
		for range 3 {
			r.run(exec.Command(program, s.part, testenv.PostgresURL(addr)+"&dbname="+r.database))
			if r.leader == nil { // the first makes the tables
				r.leader = r.next().from
			}
		}
		races = append(races, r)
	}
	time.Sleep(2 * time.Second)
	return races
}

// BenchmarkPostgresHandover is BenchmarkHandover for the systems on PostgreSQL, each
// with its default settings. On loopback it also counts their requests at rest.
func BenchmarkPostgresHandover(b *testing.B) {
	program := testenv.Build(b, "./postgresnode")
	for _, link := range []struct {
		name  string
		delay time.Duration
	}{{loopback, 0}, {slowLink, time.Millisecond}} {
		b.Run(link.name, func(b *testing.B) {
			server := startDurablePostgres(b)
			addr := dial(b, server.Addr, link.delay)
			races := startPostgresRaces(b, program, server, addr)
			conn := must(pgx.Connect(ctx, testenv.PostgresURL(addr)))
			defer conn.Close(ctx)
			must(conn.Exec(ctx, "CREATE TABLE counter AS SELECT 0 AS n"))

			var updates []time.Duration
			trials := []func(){func() {
				began := time.Now()
				must(conn.Exec(ctx, "UPDATE counter SET n = n + 1"))
				updates = append(updates, time.Since(began))
			}}
			for _, r := range races {
				trials = append(trials, r.handOver)
			}
			for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(postgresHandovers * len(trials)) {
				time.Sleep(2 * idle) // River's client needs that long to start again
				trials[i%len(trials)]()
			}
			report(b, "", flushed, updates)
			for _, r := range races {
				report(b, "", r.name, r.took)
			}
			if link.delay == 0 {
				reportPostgresAtRest(b, server, races)
			}
		})
	}
}

// reportPostgresAtRest counts requests in the server's log. Of River's it counts only
// those on the election's table, and so not the BEGIN and COMMIT around them.
func reportPostgresAtRest(b *testing.B, server *testenv.Postgres, races []*postgresRace) {
	time.Sleep(time.Second)
	testenv.SQL(b, server.URL(), "ALTER SYSTEM SET log_statement = 'all'")
	testenv.SQL(b, server.URL(), "SELECT pg_reload_conf()")
	time.Sleep(postgresRest)
	log := server.Output()
	for _, r := range races {
		n := 0
		for _, request := range regexp.MustCompile(`(?m)^`+r.database+` LOG:  (statement|execute).*(\n\t.*)*`).FindAllString(log, -1) {
			if r.database != "river" || strings.Contains(request, "river_leader") {
				n++
			}
		}
		b.Run(r.name+" at rest", func(b *testing.B) {
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(n)/3/postgresRest.Seconds(), "requests/s/node")
		})
	}
}

// BenchmarkPostgresElections has one store lead many elections for two TTLs, with
// another in line for all of them. Then it lists them, and stops the leader.
func BenchmarkPostgresElections(b *testing.B) {
	const ttl = 10 * time.Second
	for _, n := range []int{1000, 10000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			url := startDurablePostgres(b).URL()
			open := func() *pgstore.Store {
				store := must(pgstore.Open(url))
				testenv.CloseLater(b, store)
				return store
			}
			join := func() (electors []*leader.Elector) {
				store := open()
				for i := range n {
					electors = append(electors, testenv.StartElector(b, store, fmt.Sprint("shard-", i), leader.WithTTL(ttl), quiet))
				}
				b.Cleanup(func() { testenv.Must(b, stopAll(electors)) })
				return electors
			}
			leadsAll := func(electors []*leader.Elector) {
				for _, e := range electors {
					testenv.Leads(b, e)
				}
			}
			pool := testenv.PostgresPool(b, url)
			number := func(query string) (x float64) {
				check(pool.QueryRow(ctx, query).Scan(&x))
				return x
			}
			const (
				connections = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'tenure'"
				busy        = "SELECT active_time / 1000 FROM pg_stat_database WHERE datname = current_database()"
			)

			first := join()
			leadsAll(first)
			second := join()
			time.Sleep(ttl / 2)
			busyBefore := number(busy)
			time.Sleep(2 * ttl)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(number(busy)-busyBefore)/(2*ttl).Seconds(), "server-busy-%")
			b.ReportMetric(number(connections)/2, "connections")
			b.ReportMetric(number("SELECT pg_total_relation_size('tenure_entries')")/1e6, "table-MB")
			var lost uint64
			for _, e := range first {
				for _, count := range e.Stats().TermsEnded {
					lost += count
				}
			}
			b.ReportMetric(float64(lost), "terms-lost")

			began := time.Now()
			if listed := len(must(open().Elections(ctx))); listed != n {
				b.Fatalf("%d elections are listed", listed)
			}
			b.ReportMetric(time.Since(began).Seconds(), "list-s")

			began = time.Now()
			testenv.Must(b, stopAll(first))
			leadsAll(second)
			b.ReportMetric(time.Since(began).Seconds(), "handover-s")
		})
	}
}

// stopAll stops 1,000 electors at a time.
func stopAll(electors []*leader.Elector) error {
	var stopping errgroup.Group
	stopping.SetLimit(1000)
	for _, e := range electors {
		stopping.Go(func() error { return e.Stop(ctx) })
	}
	return stopping.Wait()
}
