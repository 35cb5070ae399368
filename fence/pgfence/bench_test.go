package pgfence_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tenure/tenure/fence/internal/termtest"
	"github.com/tenure/tenure/fence/pgfence"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

// BenchmarkCheck times a transaction that inserts a row, on a server that waits for
// its disk. The upsert is the check that comes to mind first.
func BenchmarkCheck(b *testing.B) {
	url := testenv.StartPostgres(b, "fsync=on").URL()
	testenv.SQL(b, url, pgfence.Schema+"CREATE TABLE ledger (entry text)")
	pool, ctx := testenv.PostgresPool(b, url+"&pool_max_conns=32"), termtest.Begin(b, "billing")
	token, _ := leader.Token(ctx)
	measure := func(name string, check func(pgx.Tx) error) {
		termtest.Measure(b, name, func() error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if err := check(tx); err != nil {
					return err
				}
				_, err := tx.Exec(ctx, "INSERT INTO ledger VALUES ($1)", "entry")
				return err
			})
		})
	}
	measure("unfenced", func(pgx.Tx) error { return nil })
	measure("Check", func(tx pgx.Tx) error { return pgfence.Check(ctx, tx) })
	measure("upsert", func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `INSERT INTO tenure_fence AS f VALUES ('upsert', $1)
			ON CONFLICT (election) DO UPDATE SET token = $1 WHERE f.token <= $1 RETURNING true`, token).Scan(nil)
	})
}
