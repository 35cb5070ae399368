package pgstore

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tenure/tenure/internal/sqlstate"
	"github.com/tenure/tenure/leader/kvstore"
)

// epochSQL gives the server's identity, or NULL if it has none yet. The random row
// shows a crash or a promotion. A dump carries that row along, so the table's file
// and the server's start time are there to show a restore.
const epochSQL = `(SELECT md5(concat_ws(' ', epoch, pg_relation_filenode('tenure_entries'), extract(epoch FROM pg_postmaster_start_time())))
FROM tenure_epoch WHERE (SELECT relpersistence FROM pg_class WHERE oid = 'tenure_epoch'::regclass) = 'u')`

// entrySQL selects the columns that addEntry takes.
const entrySQL = `name, seat, encode(data, 'base64'), rev, (extract(epoch FROM clock_timestamp() - written_at) * 1e6)::bigint`

// readEntries gives at least one row for each request. OFFSET makes the planner look each
// one up in the index, whatever it guesses their number to be.
var readEntries = statement{"tenure_read", `SELECT r.i, ` + epochSQL + `, e.*
FROM json_to_recordset($2) AS r (i int, kind text, name text)
LEFT JOIN LATERAL (SELECT ` + entrySQL + ` FROM tenure_entries
	WHERE prefix = $1 AND kind = r.kind AND name = r.name OFFSET 0) AS e ON true`}

const listSQL = `SELECT ` + epochSQL + `, ` + entrySQL + ` FROM tenure_entries WHERE prefix = %s AND kind = %s`

// A register is the table tenure_entries, as package kvstore uses it.
type register struct {
	client *client
	prefix string
	reads  *batcher[kvstore.Key, found]
	writes *batcher[change, outcome]
	*listener
}

var (
	_ kvstore.Lister  = (*register)(nil)
	_ kvstore.Watcher = (*register)(nil)
)

func newRegister(poolConfig *pgxpool.Config, c config) *register {
	r := &register{client: newClient(poolConfig), prefix: c.prefix}
	r.reads, r.writes = newBatcher(r.client, r.read), newBatcher(r.client, r.write)
	r.listener = newListener(r.client, c)
	return r
}

// found has the entries of one kind and name.
type found struct {
	epoch   string
	entries map[kvstore.Key]kvstore.Entry
}

// epochOf returns the epoch of an entry. Only a record needs one. Revisions are random,
// so a value or a seat that was rolled back is just an older one.
func epochOf(kind kvstore.Kind, epoch string) string {
	if kind != kvstore.Record {
		return ""
	}
	return epoch
}

func (r *register) Get(ctx context.Context, key kvstore.Key) (kvstore.Entry, error) {
	f, err := r.reads.do(ctx, key)
	e := f.entries[key]
	e.Epoch = epochOf(key.Kind, f.epoch)
	return e, err
}

func (r *register) List(ctx context.Context, kind kvstore.Kind, name string) (map[kvstore.Key]kvstore.Entry, error) {
	if name != "" {
		f, err := r.reads.do(ctx, kvstore.Key{Kind: kind, Name: name})
		return f.entries, err
	}
	entries, err := r.listAll(ctx, kind)
	if err != nil {
		return nil, r.client.explain(err)
	}
	return entries, nil
}

func (r *register) CompareAndSwap(ctx context.Context, key kvstore.Key, old kvstore.Entry, w kvstore.Write) (kvstore.Entry, error) {
	c := change{row: row{Kind: key.Kind, Name: key.Name, Seat: key.Seat, Rev: old.Rev, Epoch: old.Epoch, Data: w.Data}}
	if w.Notify {
		c.Channel = channel(r.prefix, old.Epoch)
	}
	o, err := r.apply(ctx, c)
	if err != nil {
		return kvstore.Entry{}, err
	}
	return kvstore.Entry{Data: w.Data, Rev: o.rev, Epoch: epochOf(key.Kind, o.epoch)}, nil
}

func (r *register) Delete(ctx context.Context, key kvstore.Key, old kvstore.Entry) error {
	_, err := r.apply(ctx, change{row: row{Kind: key.Kind, Name: key.Name, Seat: key.Seat, Rev: old.Rev}, deletes: true})
	return err
}

func (r *register) apply(ctx context.Context, c change) (outcome, error) {
	for {
		o, err := r.writes.do(ctx, c)
		switch {
		case err != nil || o.status == applied:
			return o, err
		case o.status == refused:
			return o, kvstore.ErrNotWritten
		}
	}
}

// read creates nothing: without the tables every entry is missing.
func (r *register) read(ctx context.Context, cn *conn, keys []kvstore.Key) ([]found, error) {
	requests, results := make([]row, len(keys)), make([]found, len(keys))
	for i, key := range keys {
		requests[i] = row{I: i, Kind: key.Kind, Name: key.Name}
		results[i].entries = map[kvstore.Key]kvstore.Entry{}
	}
	rows, err := r.transact(ctx, cn, "", invocation{readEntries, requests})
	if err != nil && sqlstate.Of(err) != sqlstate.UndefinedTable {
		return nil, err
	}
	for _, row := range rows {
		i, err := strconv.Atoi(string(row[0]))
		if err != nil {
			return nil, err
		}
		results[i].epoch = string(row[1])
		if err := addEntry(results[i].entries, keys[i].Kind, row[1:]); err != nil {
			return nil, err
		}
	}
	r.follow(results[0].epoch)
	return results, nil
}

// listAll may take long, so it makes a connection for the purpose.
func (r *register) listAll(ctx context.Context, kind kvstore.Kind) (map[kvstore.Key]kvstore.Entry, error) {
	cn, err := r.client.connect(ctx, r.client.config, ignore)
	if err != nil {
		return nil, err
	}
	defer cn.close()
	rows, err := query(ctx, cn.PgConn(), fmt.Sprintf(listSQL, literal(r.prefix), literal(string(kind))))
	if err != nil && sqlstate.Of(err) != sqlstate.UndefinedTable {
		return nil, err
	}
	entries := make(map[kvstore.Key]kvstore.Entry, len(rows))
	for _, row := range rows {
		if err := addEntry(entries, kind, row); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// addEntry takes the epoch and the columns of entrySQL, which are NULL for a missing entry.
func addEntry(entries map[kvstore.Key]kvstore.Entry, kind kvstore.Kind, row [][]byte) error {
	epoch, name, seat, encoded, rev, age := row[0], row[1], row[2], row[3], row[4], row[5]
	if len(rev) == 0 {
		return nil
	}
	data, dataErr := base64.StdEncoding.AppendDecode(nil, encoded)
	micros, ageErr := strconv.ParseInt(string(age), 10, 64)
	entries[kvstore.Key{Kind: kind, Name: string(name), Seat: string(seat)}] = kvstore.Entry{
		Data: data, Rev: string(rev), Epoch: epochOf(kind, string(epoch)), Age: time.Duration(max(micros, 0)) * time.Microsecond,
	}
	return errors.Join(dataErr, ageErr)
}
