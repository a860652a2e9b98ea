-- Jobs that share a state, one after the other.

CREATE OR REPLACE FUNCTION lock_thread(_target text, _thread text) RETURNS void
LANGUAGE sql {settings} AS $$
    SELECT pg_advisory_xact_lock(hashtext(current_schema || _target), hashtext(_thread))
$$;

-- What a new job does about the live jobs of its thread.
CREATE OR REPLACE FUNCTION enter_thread(_job text, _target text, _thread text, _if_busy text)
RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    other jobs;
BEGIN
    PERFORM lock_thread(_target, _thread);
    IF _if_busy = 'queue' THEN
        RETURN;
    END IF;
    FOR other IN SELECT * FROM jobs
        WHERE (target, thread) = (_target, _thread) AND ended_at IS NULL AND id <> _job
        ORDER BY id FOR NO KEY UPDATE
    LOOP
        IF _if_busy = 'reject' THEN
            UPDATE jobs SET error = failure('thread_busy', format(
                'Thread %L is busy with job %s. Retry this job to queue it.', _thread, other.id))
            WHERE id = _job;
            PERFORM conclude(_job, 'failed');
            RETURN;
        END IF;
        PERFORM cancel_job(other);
        INSERT INTO decisions (job_id, type, decided_by, note)
        VALUES (other.id, 'cancel', 'keryx', to_json(format('Superseded by job %s.', _job)));
    END LOOP;
END $$;

-- A job that is cut short leaves its thread what it had done. One that fails before any node has
-- finished leaves nothing, since its input is the likely cause.
CREATE OR REPLACE FUNCTION leave_to_thread(_job text, _status text) RETURNS void
LANGUAGE sql {settings} AS $$
    INSERT INTO threads (target, name, left_by, left_snapshot, left_entries, left_writes)
    SELECT j.target, j.thread, j.id, snapshot.state, log.*
    FROM jobs j JOIN snapshots snapshot ON snapshot.job_id = j.id, LATERAL (
        SELECT json_agg(json_build_array(superstep, node, send) ORDER BY seq) AS entries,
            array_agg(writes ORDER BY seq)
        FROM steps WHERE job_id = j.id AND seq > snapshot.seq AND writes IS NOT NULL) log
    WHERE j.id = _job AND j.thread IS NOT NULL AND j.target LIKE 'graph:%'
        AND (_status = 'cancelled' OR j.steps > 0)
    ON CONFLICT (target, name) DO UPDATE SET left_by = _job, left_snapshot = excluded.left_snapshot,
        left_entries = excluded.left_entries, left_writes = excluded.left_writes,
        updated_at = excluded.updated_at
$$;

CREATE OR REPLACE FUNCTION set_thread(_target text, _thread text, _state bytea, _seed json)
RETURNS void LANGUAGE sql {settings} AS $$
    INSERT INTO threads (target, name, state, seed) VALUES (_target, _thread, _state, _seed)
    ON CONFLICT (target, name) DO UPDATE SET state = _state, seed = _seed, left_snapshot = NULL,
        left_entries = NULL, left_writes = NULL, updated_at = excluded.updated_at
$$;

-- With no seed, the thread is emptied. Returns the job that stands in the way, if one does.
CREATE OR REPLACE FUNCTION reset_thread(_target text, _thread text, _seed json) RETURNS text
LANGUAGE plpgsql {settings} AS $$
DECLARE
    live text;
BEGIN
    PERFORM lock_thread(_target, _thread);
    SELECT id INTO live FROM jobs
    WHERE (target, thread) = (_target, _thread) AND ended_at IS NULL LIMIT 1;
    IF NOT FOUND THEN
        PERFORM set_thread(_target, _thread, NULL, _seed);
    END IF;
    RETURN live;
END $$;
