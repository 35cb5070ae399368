package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/fence/pgfence"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/pgstore"
)

const ledgerSchema = "CREATE TABLE IF NOT EXISTS fencing_example (id serial PRIMARY KEY, entry text)"

type postgresLedger struct{ pool *pgxpool.Pool }

func openPostgres(url string) (ledger, error) {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		// Not err itself, which may quote the password.
		return nil, errors.New("the PostgreSQL URL is not valid: write it like postgres://user:password@host:5432/database")
	}
	if _, err := pool.Exec(ctx, pgfence.Schema+ledgerSchema); err != nil {
		pool.Close()
		return nil, err
	}
	return postgresLedger{pool}, nil
}

func (l postgresLedger) append(ctx context.Context, entry string) error {
	return pgx.BeginFunc(ctx, l.pool, func(tx pgx.Tx) error {
		if err := pgfence.Check(ctx, tx); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "INSERT INTO fencing_example (entry) VALUES ($1)", entry)
		return err
	})
}

func (l postgresLedger) last(ctx context.Context) (entry string, err error) {
	err = l.pool.QueryRow(ctx, "SELECT entry FROM fencing_example ORDER BY id DESC LIMIT 1").Scan(&entry)
	return entry, err
}

func (l postgresLedger) openStore() (leader.Store, error) { return pgstore.New(l.pool) }

func (l postgresLedger) close() { l.pool.Close() }
