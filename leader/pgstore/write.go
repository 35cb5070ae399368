package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tenure/tenure/internal/sqlstate"
	"github.com/tenure/tenure/leader/kvstore"
)

// swapEntries returns the new revision, the epoch, and the numbers of the changes that it
// has applied. FOR UPDATE keeps an entry that was just deleted from being inserted anew.
// The rows are locked one by one in the order of the input, which is the same on every
// node, so two batches cannot deadlock.
var swapEntries = statement{"tenure_swap", `WITH server AS MATERIALIZED (SELECT gen_random_uuid()::text AS rev, ` + epochSQL + ` AS epoch),
changes AS (SELECT * FROM json_to_recordset($2)
	AS (i int, kind text, name text, seat text, rev text, epoch text, data text, channel text)),
written AS (
	INSERT INTO tenure_entries AS e (prefix, kind, name, seat, data, rev, previous_rev, written_at)
	SELECT $1, kind, name, seat, decode(coalesce(data, ''), 'base64'), (SELECT rev FROM server), rev, clock_timestamp()
	FROM changes AS c
	WHERE (kind <> 'record' OR epoch = (SELECT epoch FROM server))
		AND (rev = '' OR EXISTS (SELECT FROM tenure_entries
			WHERE prefix = $1 AND kind = c.kind AND name = c.name AND seat = c.seat AND rev = c.rev FOR UPDATE))
	ON CONFLICT (prefix, kind, name, seat) DO UPDATE
	SET data = excluded.data, rev = excluded.rev, previous_rev = excluded.previous_rev, written_at = excluded.written_at
	WHERE e.rev = excluded.previous_rev
	RETURNING kind, name, seat, data, rev)
SELECT (SELECT rev FROM server), (SELECT epoch FROM server), string_agg(i::text, ' '),
	count(CASE WHEN channel IS NOT NULL THEN pg_notify(channel, concat_ws(E'\n', name, w.rev, convert_from(w.data, 'UTF8'))) END)
FROM written AS w JOIN changes USING (kind, name, seat)`}

// deleteEntries returns the numbers of the changes that it has applied. It runs after
// swapEntries, out of the order of locks, so it must not wait for one.
var deleteEntries = statement{"tenure_delete", `WITH doomed AS (
	SELECT c.i, e.ctid AS place FROM json_to_recordset($2) AS c (i int, kind text, name text, seat text, rev text),
	LATERAL (SELECT ctid FROM tenure_entries
		WHERE prefix = $1 AND kind = c.kind AND name = c.name AND seat = c.seat AND rev = c.rev FOR UPDATE SKIP LOCKED) AS e),
deleted AS (DELETE FROM tenure_entries WHERE ctid = ANY (ARRAY(SELECT place FROM doomed)))
SELECT NULL, NULL, string_agg(i::text, ' ') FROM doomed`}

// newEpochSQL gives the server an identity unless it has one, and returns it. It first
// tries the columns of tenure_entries, so that a stranger's table undoes all of a set-up.
const newEpochSQL = `SELECT prefix, kind, previous_rev, ` + entrySQL + ` FROM tenure_entries LIMIT 0;
INSERT INTO tenure_epoch (epoch) VALUES (gen_random_uuid()) ON CONFLICT (single) DO NOTHING;
SELECT ` + epochSQL

var errLogged = errors.New("the table tenure_epoch is logged, so it would hide a failover: run ALTER TABLE tenure_epoch SET UNLOGGED")

// A change is one compare-and-swap or deletion.
type change struct {
	row
	deletes bool
}

func compareKeys(a, b change) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Seat, b.Seat))
}

// mustLast reports whether the change waits for the disk and for synchronous standbys.
// A record or a seat need not, because a server that loses it also changes its epoch.
func (c change) mustLast() bool { return c.Kind == kvstore.Value }

type status int

const (
	postponed status = iota // another change of the batch has the same key
	refused
	applied
)

type outcome struct {
	status     status
	rev, epoch string
}

// write applies a batch of changes. It makes the tables and the epoch if they are missing.
func (r *register) write(ctx context.Context, cn *conn, changes []change) ([]outcome, error) {
	outcomes := make([]outcome, len(changes))
	rows, err := r.send(ctx, cn, changes, outcomes)
	if sqlstate.Of(err) == sqlstate.UndefinedTable {
		if err := r.setUp(ctx, cn, Schema); err != nil {
			return nil, fmt.Errorf("creating the tables: %w", err)
		}
		rows, err = r.send(ctx, cn, changes, outcomes)
	}
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		rev, epoch := string(row[0]), string(row[1])
		for number := range strings.FieldsSeq(string(row[2])) {
			i, err := strconv.Atoi(number)
			if err != nil {
				return nil, err
			}
			outcomes[i] = outcome{applied, rev, epoch}
		}
		if rev != "" && epoch == "" {
			err = r.setUp(ctx, cn, "")
		}
		r.follow(epoch)
	}
	return outcomes, err
}

// send sends the first change of each key, whose outcome it sets to refused.
func (r *register) send(ctx context.Context, cn *conn, changes []change, outcomes []outcome) ([][][]byte, error) {
	sorted := slices.Clone(changes)
	for i := range sorted {
		sorted[i].I = i
	}
	slices.SortStableFunc(sorted, compareKeys)
	var swaps, deletions []row
	for _, c := range slices.CompactFunc(sorted, func(a, b change) bool { return compareKeys(a, b) == 0 }) {
		outcomes[c.I].status = refused
		if c.deletes {
			deletions = append(deletions, c.row)
		} else {
			swaps = append(swaps, c.row)
		}
	}
	var commit string
	if !slices.ContainsFunc(changes, change.mustLast) {
		commit = "SET LOCAL synchronous_commit = off; "
	}
	return r.transact(ctx, cn, commit, invocation{swapEntries, swaps}, invocation{deleteEntries, deletions})
}

// setUp runs schema, which may be empty, and gives the server an epoch.
func (r *register) setUp(ctx context.Context, cn *conn, schema string) error {
	rows, err := r.transact(ctx, cn, schema+newEpochSQL)
	if err == nil && len(rows[len(rows)-1][0]) == 0 {
		return errLogged
	}
	return err
}
