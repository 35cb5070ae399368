package pgfence_test

import (
	"context"
	"database/sql"
	"errors"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/fence/pgfence"
	"github.com/tenure/tenure/leader"
)

func ExampleCheck() {
	var (
		e    *leader.Elector // the application's, already started
		pool *pgxpool.Pool
	)
	ctx := context.Background()
	if _, err := pool.Exec(ctx, pgfence.Schema); err != nil {
		log.Fatal(err)
	}

	err := e.Do(ctx, func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if err := pgfence.Check(ctx, tx); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, "UPDATE invoices SET sent = true WHERE NOT sent")
			return err
		})
	})
	if errors.Is(err, leader.ErrFenced) {
		log.Print("another node leads now, and nothing was written")
	}
}

func ExampleCheckSQL() {
	var (
		e  *leader.Elector // the application's, already started
		db *sql.DB
	)
	log.Print(e.Do(context.Background(), func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := pgfence.CheckSQL(ctx, tx); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "UPDATE invoices SET sent = true WHERE NOT sent"); err != nil {
			return err
		}
		return tx.Commit()
	}))
}
