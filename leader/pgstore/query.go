package pgstore

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tenure/tenure/internal/sqlstate"
	"github.com/tenure/tenure/leader/kvstore"
)

// maxLockWait is below the server's default time for finding a deadlock, so it is the
// store that yields to a DROP or TRUNCATE.
const maxLockWait = 500 * time.Millisecond

// A statement is SQL for a batch. $1 is the store's prefix, and $2 the batch in JSON.
type statement struct{ name, sql string }

// beginPreparing forgets what a failed batch may have prepared. Each statement is then
// planned once, perhaps while the table is empty, so the planner must take the index.
// The cost that it then assumes for scanning tenure_epoch must not set off compilation.
const beginPreparing = "DEALLOCATE ALL; SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off; "

// An invocation is a statement with its batch. It is left out if that is empty.
type invocation struct {
	statement
	rows []row
}

// A row is one call in a batch, as a statement reads it from JSON. A read has only the first three fields.
type row struct {
	I       int          `json:"i"` // its place in the batch
	Kind    kvstore.Kind `json:"kind"`
	Name    string       `json:"name"`
	Seat    string       `json:"seat"`
	Rev     string       `json:"rev"`
	Epoch   string       `json:"epoch,omitempty"`
	Data    []byte       `json:"data,omitempty"`
	Channel string       `json:"channel,omitempty"` // where to announce the change
}

// transact runs first and then the invocations as one transaction, and returns all their rows.
//
// Under a stricter isolation level one contended entry would fail the whole batch. A
// transaction that gives up on a lock has done nothing, and is run again for as long as
// its caller can still be told the cause.
func (r *register) transact(ctx context.Context, cn *conn, first string, invocations ...invocation) ([][][]byte, error) {
	patience := r.client.replyTimeout() / 2
	settings := fmt.Sprintf("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = %d; ",
		min(patience, maxLockWait).Milliseconds())
	for began := time.Now(); ; {
		statements := settings + first
		for _, in := range invocations {
			statements += cn.invoke(in, r.prefix)
		}
		rows, err := query(ctx, cn.PgConn(), statements)
		if err != nil {
			clear(cn.prepared)
		}
		if sqlstate.Of(err) != sqlstate.LockNotAvailable || time.Since(began)+maxLockWait > patience {
			return rows, err
		}
	}
}

// invoke returns the SQL of an invocation. Planning takes the server longer than running,
// so the statement is prepared, unless a pooler is in the way.
func (cn *conn) invoke(in invocation, prefix string) string {
	if len(in.rows) == 0 {
		return ""
	}
	batch, _ := json.Marshal(in.rows) // none of its fields can fail
	first, second := literal(prefix), literal(string(batch))
	if cn.pooled {
		return strings.NewReplacer("$1", first, "$2", second).Replace(in.sql) + "; "
	}
	var sql string
	if len(cn.prepared) == 0 {
		sql = beginPreparing
	}
	if !cn.prepared[in.name] {
		sql += fmt.Sprintf("PREPARE %s (text, json) AS %s; ", in.name, in.sql)
		cn.prepared[in.name] = true
	}
	return sql + fmt.Sprintf("EXECUTE %s (%s, %s); ", in.name, first, second)
}

// query runs statements as one transaction, and returns the rows of them all.
//
// They go in a single message of the simple protocol. That passes any pooler, and
// the server runs it to the end without the client, so a node that is paused or cut
// off never holds a lock. With the extended protocol it could.
func query(ctx context.Context, pc *pgconn.PgConn, statements string) ([][][]byte, error) {
	results, err := pc.Exec(ctx, statements).ReadAll()
	if err != nil {
		return nil, err
	}
	var rows [][][]byte
	for _, result := range results {
		rows = append(rows, result.Rows...)
	}
	return rows, nil
}

var escaper = strings.NewReplacer(`\`, `\\`, `'`, `''`)

// literal quotes text for SQL. The form E'…' means the same whatever
// standard_conforming_strings says, and connect has fixed the encoding.
func literal(text string) string { return "E'" + escaper.Replace(text) + "'" }
