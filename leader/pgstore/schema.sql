-- Nodes that run this together take turns.
SELECT pg_advisory_xact_lock(hashtextextended('tenure_entries', 0));

-- No index covers a column that changes, and pages are left half empty, so a
-- renewal reuses the space of earlier ones without waiting for a vacuum.
CREATE TABLE IF NOT EXISTS tenure_entries (
    prefix       text COLLATE "C",
    kind         text COLLATE "C",
    name         text COLLATE "C",
    seat         text COLLATE "C",
    data         bytea NOT NULL,
    rev          text NOT NULL,
    previous_rev text NOT NULL,
    written_at   timestamptz NOT NULL,
    PRIMARY KEY (prefix, kind, name, seat)
) WITH (fillfactor = 50, vacuum_truncate = false);

-- This table must be UNLOGGED. A crash or a promotion then empties it, which tells
-- the nodes that commits may have been lost.
CREATE UNLOGGED TABLE IF NOT EXISTS tenure_epoch (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    epoch  text NOT NULL
);
