//go:build soak

package soak

import (
	"testing"
	"time"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
)

const crashed = "server crashes and loses commits"

func init() {
	openers["postgres"] = func(url string) (leader.Store, error) { return pgstore.Open(url) }
	topologies["PostgreSQL"] = postgres
	topologies["PgBouncer"] = pgBouncer
	topologies["PostgreSQL-Standby"] = postgresWithStandby
}

// resignUnseen has the leader resign just after forget, so that a server that goes
// back to that moment misses a whole term.
func resignUnseen(s *seat, forget func()) {
	forget()
	s.node.Resign()
	time.Sleep(ttl / 2)
}

// A forgetful server loses the commits since its last checkpoint when it crashes.
type forgetful struct {
	*testenv.Postgres
	t *testing.T
}

func startForgetful(t *testing.T) forgetful {
	return forgetful{testenv.StartPostgres(t, "synchronous_commit=off", "wal_writer_delay=10s", "bgwriter_lru_maxpages=0"), t}
}

// sql tries again, since no node may yet have made the tables after the last DROP.
func (f forgetful) sql(statement string) func() {
	return func() {
		testenv.Eventually(f.t, statement, func() bool { return testenv.TrySQL(f.URL(), statement) == nil })
	}
}

func (f forgetful) losingCommits(crash func()) fault {
	return func(s *seat) func() {
		resignUnseen(s, f.sql("CHECKPOINT"))
		crash()
		return nil
	}
}

func postgres(t *testing.T) topology {
	server := startForgetful(t)
	drop, truncate := server.sql("DROP TABLE tenure_entries, tenure_epoch"), server.sql("TRUNCATE tenure_entries")
	return topology{
		linkedSeats(t, testenv.PostgresURL, server.Addr),
		map[string]fault{
			crashed:                                server.losingCommits(server.Restart),
			"backend crashes and loses commits":    server.losingCommits(server.CrashBackend),
			"DROP":                                 func(*seat) func() { drop(); return nil },
			"DROP while the leader is cut off":     inTheDark(drop),
			"TRUNCATE":                             func(*seat) func() { truncate(); return nil },
			"TRUNCATE while the leader is cut off": inTheDark(truncate),
		},
	}
}

func pgBouncer(t *testing.T) topology {
	server := startForgetful(t)
	return topology{
		linkedSeats(t, testenv.PostgresURL, testenv.StartPgBouncer(t, server.Addr)),
		withLoss(server.sql("DELETE FROM tenure_entries"), map[string]fault{crashed: server.losingCommits(server.Restart)}),
	}
}

// postgresWithStandby gives each node a URL with two hosts. After a promotion a new
// standby takes the old primary's place in it.
func postgresWithStandby(t *testing.T) topology {
	primary := testenv.StartPostgres(t)
	replication := testenv.NewLink(t, primary.Addr)
	standby := testenv.StartStandby(t, replication.Addr)
	primaryHost, standbyHost := testenv.NewLink(t, primary.Addr), testenv.NewLink(t, standby.Addr)
	promote := func() (heal func()) {
		primary.Crash()
		replication.Reset()
		standby.Promote()
		primary, primaryHost, standbyHost = standby, standbyHost, primaryHost
		return func() {
			replication = testenv.NewLink(t, primary.Addr)
			standby = testenv.StartStandby(t, replication.Addr)
			standbyHost.SetTarget(standby.Addr)
		}
	}
	return topology{
		linkedSeats(t, testenv.PostgresURL, primaryHost.Addr, standbyHost.Addr),
		map[string]fault{
			primaryKilled: func(*seat) func() { return promote() },
			"lagging standby promoted": func(s *seat) func() {
				resignUnseen(s, replication.Blackhole)
				return promote()
			},
		},
	}
}
