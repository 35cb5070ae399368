-- Nodes that run this together take turns.
SELECT pg_advisory_xact_lock(hashtextextended('tenure_fence', 0));

CREATE TABLE IF NOT EXISTS tenure_fence (
    election text PRIMARY KEY,
    token    bigint NOT NULL
);

CREATE OR REPLACE FUNCTION tenure_fence_check(my_election text, my_token bigint) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    scope text := 'tenure_fence'::regclass::oid || ' ' || my_election;
    mark  bigint;
BEGIN
    -- These two locks block nobody. They show the transaction's term in pg_locks.
    PERFORM pg_try_advisory_xact_lock_shared(my_token),
            pg_try_advisory_xact_lock_shared(hashtextextended(scope, my_token));
    LOOP
        BEGIN
            SELECT token INTO mark FROM tenure_fence WHERE election = my_election;
            IF mark > my_token THEN
                RAISE 'token % is fenced by token %', my_token, mark USING ERRCODE = 'TN001';
            ELSIF mark = my_token THEN
                SELECT token INTO STRICT mark FROM tenure_fence
                WHERE election = my_election AND token = my_token FOR SHARE;
            ELSIF mark < my_token THEN
                UPDATE tenure_fence SET token = my_token
                WHERE election = my_election AND token < my_token RETURNING token INTO STRICT mark;
            ELSE
                INSERT INTO tenure_fence (election, token) VALUES (my_election, my_token)
                ON CONFLICT (election) DO NOTHING RETURNING token INTO STRICT mark;
            END IF;
            RETURN;
        EXCEPTION
            WHEN no_data_found THEN
                -- The mark has just changed. Leaving the block has unlocked it again.
                PERFORM pg_sleep(0.001);
            WHEN lock_not_available THEN
                -- End the transactions of earlier terms, whose process may be paused.
                PERFORM pg_terminate_backend(pid) FROM (
                    SELECT pid, array_agg(classid::bigint << 32 | objid::bigint) AS keys FROM pg_locks
                    WHERE locktype = 'advisory' AND objsubid = 1 AND pid <> pg_backend_pid()
                      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                    GROUP BY pid
                ) AS holders
                WHERE EXISTS (SELECT FROM unnest(keys) AS key
                              WHERE key < my_token AND hashtextextended(scope, key) = ANY (keys));
        END;
    END LOOP;
END
$$;
