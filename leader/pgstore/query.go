package pgstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// A statement is SQL for a batch. $1 is the store's prefix, and $2 the batch in JSON.
type statement struct{ name, sql string }

// beginPreparing forgets what a failed batch may have prepared. Each statement is then
// planned once, perhaps while the table is empty, so the planner must take the index.
// The cost that it then assumes for scanning tenure_epoch must not set off compilation.
const beginPreparing = "DEALLOCATE ALL; SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off; "

// invocation returns the SQL that runs s, for [conn.runBatch]. Planning takes the server
// longer than running, so s is prepared, unless a pooler is in the way.
func invocation[Row any](cn *conn, s statement, prefix string, batch []Row) (string, error) {
	text, err := json.Marshal(batch)
	if err != nil {
		return "", err
	}
	first, second := literal(prefix), literal(string(text))
	if cn.pooled {
		return strings.NewReplacer("$1", first, "$2", second).Replace(s.sql) + "; ", nil
	}
	var sql string
	if len(cn.prepared) == 0 {
		sql = beginPreparing
	}
	if !cn.prepared[s.name] {
		sql += fmt.Sprintf("PREPARE %s (text, json) AS %s; ", s.name, s.sql)
		cn.prepared[s.name] = true
	}
	return sql + fmt.Sprintf("EXECUTE %s (%s, %s); ", s.name, first, second), nil
}

// runBatch is query for statements that include invocations.
func (cn *conn) runBatch(ctx context.Context, statements string) ([][][]byte, error) {
	rows, err := query(ctx, cn.PgConn(), statements)
	if err != nil {
		clear(cn.prepared)
	}
	return rows, err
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

// queryRow is query for the last row. NULL reads as the empty string.
func queryRow(ctx context.Context, pc *pgconn.PgConn, statements string) ([]string, error) {
	rows, err := query(ctx, pc, statements)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errors.New("the server returned no row")
	}
	var row []string
	for _, value := range rows[len(rows)-1] {
		row = append(row, string(value))
	}
	return row, nil
}

var escaper = strings.NewReplacer(`\`, `\\`, `'`, `''`)

// literal quotes text for SQL. The form E'…' means the same whatever
// standard_conforming_strings says, and connect has fixed the encoding.
func literal(text string) string { return "E'" + escaper.Replace(text) + "'" }
