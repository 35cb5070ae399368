-- Nodes that run this together take turns.
SELECT pg_advisory_xact_lock(hashtextextended('tenure_fence', 0));

-- The mark of an election is the highest token that has committed.
CREATE TABLE IF NOT EXISTS tenure_fence (
    election text PRIMARY KEY,
    token    bigint NOT NULL
);

-- An insert here raises a mark when the transaction commits. Raising it any earlier
-- would lock its row, and so hold up the term's other transactions.
CREATE UNLOGGED TABLE IF NOT EXISTS tenure_fence_pending (election text, token bigint);

CREATE OR REPLACE FUNCTION tenure_fence_raise() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('INSERT INTO %I.tenure_fence AS f (election, token) VALUES ($1, $2)
        ON CONFLICT (election) DO UPDATE SET token = $2 WHERE f.token < $2', TG_TABLE_SCHEMA)
    USING NEW.election, NEW.token;
    RETURN NULL;
EXCEPTION WHEN serialization_failure THEN
    -- Under REPEATABLE READ this says that the mark has changed since the check, which
    -- only the same term can have done. Under SERIALIZABLE it has other causes too.
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RAISE;
    END IF;
    RETURN NULL;
END
$$;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'tenure_fence_pending'::regclass AND tgname = 'raise_mark') THEN
        CREATE CONSTRAINT TRIGGER raise_mark AFTER INSERT ON tenure_fence_pending
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION tenure_fence_raise();
        ALTER TABLE tenure_fence_pending ENABLE ALWAYS TRIGGER raise_mark;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION tenure_fence_check(my_election text, my_token bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    scope     text := 'tenure_fence'::regclass::oid || ' ' || my_election;
    flag      bigint := hashtextextended(scope, 0);
    deadline  timestamptz := clock_timestamp() + interval '100 ms';
    contested boolean := true;
    mark      bigint;
    rival     record;
BEGIN
    -- These two locks block nobody. They show the transaction's term in pg_locks.
    PERFORM pg_advisory_xact_lock_shared(my_token), pg_advisory_xact_lock_shared(hashtextextended(scope, my_token));

    -- Until a term has the mark, its transactions hold the flag. Without one of those
    -- only a single term can be at work, and nobody needs to look through pg_locks.
    IF EXISTS (SELECT FROM tenure_fence WHERE election = my_election AND token >= my_token) THEN
        BEGIN
            contested := NOT pg_try_advisory_xact_lock(flag);
            RAISE SQLSTATE 'TN002';
        EXCEPTION WHEN SQLSTATE 'TN002' THEN -- Leaving the block has released the lock.
        END;
    ELSE
        PERFORM pg_advisory_xact_lock_shared(flag);
    END IF;

    -- Yield to an open transaction of a later term, and outlast those of earlier terms.
    WHILE contested LOOP
        FOR rival IN
            SELECT pid, key AS token FROM (
                SELECT pid, array_agg(classid::bigint << 32 | objid::bigint) AS keys FROM pg_locks
                WHERE locktype = 'advisory' AND objsubid = 1
                  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                GROUP BY pid
            ) AS holders, unnest(keys) AS key
            WHERE key <> my_token AND hashtextextended(scope, key) = ANY (keys) ORDER BY key DESC
        LOOP
            IF rival.token > my_token THEN
                RAISE 'token % is fenced by token %', my_token, rival.token USING ERRCODE = 'TN001';
            ELSIF clock_timestamp() > deadline THEN
                PERFORM pg_terminate_backend(rival.pid);
            END IF;
        END LOOP;
        EXIT WHEN NOT FOUND;
        PERFORM pg_sleep(0.005);
    END LOOP;

    -- A later term that was not seen above has ended its transactions, so read the mark now.
    SELECT token INTO mark FROM tenure_fence WHERE election = my_election;
    IF mark > my_token THEN
        RAISE 'token % is fenced by token %', my_token, mark USING ERRCODE = 'TN001';
    END IF;
    -- Above READ COMMITTED that was the mark of a snapshot. This fails if there is a newer one.
    BEGIN
        INSERT INTO tenure_fence (election, token) VALUES (my_election, my_token) ON CONFLICT (election) DO NOTHING;
        RAISE SQLSTATE 'TN002';
    EXCEPTION WHEN SQLSTATE 'TN002' THEN -- Leaving the block has undone any insert.
    END;

    IF mark IS DISTINCT FROM my_token THEN
        INSERT INTO tenure_fence_pending (election, token) VALUES (my_election, my_token);
        DELETE FROM tenure_fence_pending WHERE election = my_election;
    END IF;
END
$$;
