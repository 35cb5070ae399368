package pgfence_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/fence/internal/termtest"
	"github.com/tenure/tenure/fence/pgfence"
	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
)

const (
	writesTable = `CREATE TABLE writes (
	token bigint, writer text DEFAULT current_setting('application_name'), at timestamptz DEFAULT clock_timestamp())`
	// countLate counts the rows that were committed after a later term's first write.
	countLate = `WITH terms AS (SELECT token, min(at) AS first FROM writes GROUP BY token)
	SELECT count(*) FROM writes AS w WHERE pg_xact_commit_timestamp(xmin) > (SELECT min(first) FROM terms WHERE token > w.token)`
)

// racingTerms has three terms at a time write at every isolation level. A third of
// their transactions roll back.
func racingTerms(l ledger) {
	const writers, terms, triesPerTerm = 8, 40, 25
	testenv.SQL(l, l.url, writesTable)
	contexts := make([]context.Context, terms+2)
	for i := range contexts {
		contexts[i] = termtest.Begin(l, "billing")
	}
	var tries, fenced atomic.Int64
	var running sync.WaitGroup
	for seed := range uint64(writers) {
		running.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for try := tries.Add(1); try < terms*triesPerTerm; try = tries.Add(1) {
				if errors.Is(writeAtRandom(contexts[try/triesPerTerm+random.Int64N(3)], l.pool, random), leader.ErrFenced) {
					fenced.Add(1)
				}
			}
		})
	}
	running.Wait()
	var late, written int
	testenv.Must(l, l.pool.QueryRow(l.Context(), "SELECT ("+countLate+"), count(DISTINCT token) FROM writes").Scan(&late, &written))
	if late != 0 || written < terms/2 || fenced.Load() == 0 {
		l.Errorf("%d rows were committed late; %d terms wrote, and %d transactions were fenced", late, written, fenced.Load())
	}
}

func writeAtRandom(ctx context.Context, pool *pgxpool.Pool, random *rand.Rand) error {
	levels := []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: levels[random.IntN(len(levels))]}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT"); err != nil { // the snapshot is older than the check
			return err
		}
		if err := pgfence.Check(ctx, tx); err != nil {
			return err
		}
		token, _ := leader.Token(ctx)
		if _, err := tx.Exec(ctx, "INSERT INTO writes (token) VALUES ($1)", token); err != nil || random.IntN(3) > 0 {
			return err
		}
		return errors.New("roll back")
	})
}
