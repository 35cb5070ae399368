// Package pgfence keeps a deposed leader from writing to PostgreSQL. The election
// may be on any store.
//
// Once a transaction has passed [Check], no checked transaction of an earlier term
// of that election commits, unless the later one rolls back. If one is still open,
// as in a paused process, its connection is closed after 100 ms. Transactions of
// the present term are never ended, and run side by side.
//
// Only transactions that call Check are fenced, and only within one database.
// docs/fencing.md has the details.
package pgfence

import (
	"context"
	"database/sql"
	_ "embed" // for Schema
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tenure/tenure/fence/internal/term"
	"github.com/tenure/tenure/internal/basics"
	"github.com/tenure/tenure/internal/sqlstate"
)

// Schema is the SQL that creates the tables tenure_fence and tenure_fence_pending, and
// the functions that use them. Run it in a migration or at start-up. Running it again,
// also from many nodes at once, is harmless.
//
//go:embed schema.sql
var Schema string

// fencedState is the SQLSTATE with which the function in Schema refuses a token.
const fencedState = "TN001"

var errNilTx = errors.New("pgfence: the transaction is nil: pass the one that Begin returned")

// Check ties tx to the term in which ctx was handed out, in one round trip. Call it
// first in the transaction, so that what the transaction reads is fenced too.
//
// If a later term has written or is writing, the error matches [leader.ErrFenced].
// After any error tx has been rolled back, so it cannot commit.
func Check(ctx context.Context, tx pgx.Tx) error {
	if basics.IsNil(tx) {
		return errNilTx
	}
	err := check(ctx, func(ctx context.Context, query string) error {
		_, err := tx.Exec(ctx, query)
		return err
	})
	if err != nil {
		ctx, cancel := term.Detach(ctx)
		defer cancel()
		_ = tx.Rollback(ctx) // if it fails, pgx closes the connection
	}
	return err
}

// CheckSQL is [Check] for database/sql.
func CheckSQL(ctx context.Context, tx *sql.Tx) error {
	if tx == nil {
		return errNilTx
	}
	err := check(ctx, func(ctx context.Context, query string) error {
		_, err := tx.ExecContext(ctx, query)
		return err
	})
	if err != nil {
		_ = tx.Rollback() // even if it fails, tx refuses to commit
	}
	return err
}

func check(ctx context.Context, exec func(ctx context.Context, query string) error) error {
	t, err := term.Of(ctx)
	if err != nil {
		return fmt.Errorf("pgfence: %w", err)
	}
	// Without parameters no driver prepares the statement, which would cost a round
	// trip and fail behind a pooler. In hexadecimal the name needs no quoting.
	query := fmt.Sprintf("SELECT tenure_fence_check(convert_from(decode('%x', 'hex'), 'UTF8'), %d)", t.Election, t.Token)
	run := func(ctx context.Context) error { return explain(exec(ctx, query), t) }
	if ctx.Err() != nil {
		err = term.Ended(ctx, run)
	} else {
		err = run(ctx)
	}
	if err != nil {
		return fmt.Errorf("pgfence: %w", err)
	}
	return nil
}

func explain(err error, t term.Term) error {
	switch sqlstate.Of(err) {
	case fencedState:
		return t.Fenced()
	case sqlstate.UndefinedTable, sqlstate.UndefinedFunction:
		return fmt.Errorf("%w: run pgfence.Schema in this database, in a schema on the search_path", err)
	case sqlstate.UndefinedColumn, sqlstate.InvalidColumnReference, sqlstate.NotNullViolation:
		return fmt.Errorf("%w: the table tenure_fence is not the one in pgfence.Schema: rename it, and run pgfence.Schema", err)
	case sqlstate.InsufficientPrivilege:
		return fmt.Errorf("%w: the role needs SELECT, INSERT, UPDATE and DELETE on tenure_fence and tenure_fence_pending, "+
			"and pg_signal_backend if earlier leaders logged in as another role", err)
	case sqlstate.ReadOnlyTransaction:
		return fmt.Errorf("%w: use a read-write transaction on the primary", err)
	}
	return err
}
