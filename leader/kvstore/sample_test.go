package kvstore_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/tenure/tenure/internal/testenv"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/kvstore"
	"github.com/tenure/tenure/leader/storetest"
)

// This file is the sample in docs/writing-a-store.md.

// A crash or a promotion empties an unlogged table, so its row names the epoch.
const schema = `
	CREATE TABLE entries (
		kind text, name text, data bytea, rev text, written timestamptz,
		PRIMARY KEY (kind, name));
	CREATE UNLOGGED TABLE epoch (
		single bool PRIMARY KEY DEFAULT true, id text DEFAULT gen_random_uuid())`

type sqlRegister struct{ db *sql.DB }

func (r sqlRegister) Get(ctx context.Context, key kvstore.Key) (kvstore.Entry, error) {
	var e kvstore.Entry
	var seconds float64
	err := r.db.QueryRowContext(ctx, `
		SELECT epoch.id, data, coalesce(rev, ''), coalesce(extract(epoch FROM clock_timestamp() - written), 0)
		FROM epoch LEFT JOIN entries ON kind = $1 AND name = $2`,
		key.Kind, key.Name).Scan(&e.Epoch, &e.Data, &e.Rev, &seconds)
	if errors.Is(err, sql.ErrNoRows) {
		_, err = r.db.ExecContext(ctx, `INSERT INTO epoch DEFAULT VALUES ON CONFLICT DO NOTHING`)
		if err == nil {
			return r.Get(ctx, key)
		}
	}
	e.Age = time.Duration(seconds * float64(time.Second))
	return e, err
}

func (r sqlRegister) CompareAndSwap(ctx context.Context, key kvstore.Key, old kvstore.Entry, w kvstore.Write) (kvstore.Entry, error) {
	query := `
		UPDATE entries SET data = $3, rev = gen_random_uuid(), written = clock_timestamp()
		WHERE kind = $1 AND name = $2 AND rev = $4 AND $5 = (SELECT id FROM epoch)
		RETURNING rev`
	if old.Rev == "" {
		query = `
			INSERT INTO entries SELECT $1, $2, $3, gen_random_uuid(), clock_timestamp()
			WHERE $4 = '' AND $5 = (SELECT id FROM epoch)
			ON CONFLICT DO NOTHING RETURNING rev`
	}
	e := kvstore.Entry{Data: w.Data, Epoch: old.Epoch}
	err := r.db.QueryRowContext(ctx, query, key.Kind, key.Name, w.Data, old.Rev, old.Epoch).Scan(&e.Rev)
	if errors.Is(err, sql.ErrNoRows) {
		err = leader.ErrConflict
	}
	return e, err
}

func TestSQLRegister(t *testing.T) {
	t.Parallel()
	db := openDatabase(t)
	storetest.Run(t, func(*testing.T) storetest.Backend {
		return storetest.Backend{
			Open: func() (leader.Store, error) { return kvstore.New(sqlRegister{db}), nil },
			Lose: func(name string) error {
				_, err := db.Exec(`DELETE FROM entries WHERE name = $1`, name)
				return err
			},
			PollsOnly: true,
		}
	})
}

func openDatabase(t *testing.T) *sql.DB {
	db, err := sql.Open("pgx", testenv.StartPostgres(t).URL())
	testenv.Must(t, err)
	testenv.CloseLater(t, db)
	db.SetMaxIdleConns(8)
	_, err = db.Exec(schema)
	testenv.Must(t, err)
	return db
}
