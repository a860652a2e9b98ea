-- Retention and deletion. job_ids stays, so that a repeat is still recognised.

CREATE OR REPLACE FUNCTION remove_jobs(_ids text[]) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    t record;
BEGIN
    DELETE FROM steps WHERE job_id = ANY (_ids);
    DELETE FROM snapshots WHERE job_id = ANY (_ids);
    DELETE FROM notes WHERE job_id = ANY (_ids);
    DELETE FROM chunks WHERE job_id = ANY (_ids);
    DELETE FROM events WHERE job_id = ANY (_ids);
    DELETE FROM model_calls WHERE job_id = ANY (_ids);
    DELETE FROM exchanges WHERE job_id = ANY (_ids);
    DELETE FROM prompt_pieces WHERE job_id = ANY (_ids);
    DELETE FROM guard_states WHERE job_id = ANY (_ids);
    DELETE FROM waits WHERE job_id = ANY (_ids);
    DELETE FROM decisions WHERE job_id = ANY (_ids);
    DELETE FROM dead_letters WHERE job_id = ANY (_ids);
    DELETE FROM low_scores WHERE job_id = ANY (_ids);
    DELETE FROM scores WHERE job_id = ANY (_ids);
    FOR t IN WITH gone AS (DELETE FROM jobs WHERE id = ANY (_ids) RETURNING target, thread)
        SELECT DISTINCT * FROM gone WHERE thread IS NOT NULL ORDER BY 1, 2
    LOOP
        PERFORM FROM threads WHERE (target, name) = (t.target, t.thread) FOR UPDATE;
        PERFORM remove_thread_starts(_ids, t.target, t.thread);
        DELETE FROM output_pieces WHERE (target, thread) = (t.target, t.thread) AND id NOT IN (
            SELECT unnest(output_pieces) FROM jobs WHERE (target, thread) = (t.target, t.thread));
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION apply_retention(_seconds float8, _most_jobs int, _most_steps int)
RETURNS int LANGUAGE plpgsql {settings} AS $$
DECLARE
    cutoff timestamptz := now() - make_interval(secs => _seconds);
    old text[];
    letters int;
BEGIN
    -- Scoring that `keryx run` left queued would hold its subject for ever, if no worker came.
    SELECT array_agg(id) INTO old FROM (
        SELECT q.id FROM offers o JOIN jobs q USING (target)
        WHERE o.follows IS NOT NULL AND o.max_active = 0
            AND q.status = 'queued' AND q.created_at < cutoff
        LIMIT _most_jobs FOR UPDATE OF q SKIP LOCKED) unattended;
    IF old IS NOT NULL THEN
        PERFORM remove_jobs(old);
    END IF;
    -- The first job is always taken, however many steps it has.
    SELECT array_agg(id) INTO old FROM (
        SELECT id, sum(steps) OVER (ORDER BY ended_at, id) - steps AS steps_before FROM (
            SELECT id, steps, ended_at FROM jobs j
            WHERE ended_at < cutoff
                AND id NOT IN (
                    SELECT job FROM outbox, unnest(job_ids || job_id) job WHERE job IS NOT NULL)
                AND NOT EXISTS (SELECT FROM jobs c WHERE c.parent_id = j.id AND c.ended_at IS NULL)
                AND NOT EXISTS (SELECT FROM jobs r WHERE r.rerun_of = j.id AND r.ended_at IS NULL)
                -- A child goes after the job that waited for it, which may yet be retried.
                AND (parent_seq IS NULL OR NOT EXISTS (SELECT FROM jobs p WHERE p.id = j.parent_id))
            ORDER BY ended_at LIMIT _most_jobs FOR UPDATE SKIP LOCKED) locked) counted
    WHERE steps_before < _most_steps;
    PERFORM remove_jobs(old);
    DELETE FROM dead_letters WHERE id = ANY (ARRAY(
        SELECT id FROM dead_letters WHERE created_at < cutoff AND kind = 'rejected_message'
            AND id NOT IN (SELECT ref FROM outbox WHERE kind = 'letter')
        LIMIT _most_jobs FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS letters = ROW_COUNT;
    RETURN coalesce(cardinality(old), 0) + letters;
END $$;

-- Returns deleted, no_such_job, is_a_child, still_live or unpublished.
CREATE OR REPLACE FUNCTION delete_job(_job text, _with_thread boolean, _force boolean) RETURNS text
LANGUAGE plpgsql {settings} AS $$
DECLARE
    j jobs;
    family text[];
BEGIN
    SELECT * INTO j FROM jobs WHERE id = _job;
    IF NOT FOUND THEN  -- what it left in memory outlives retention
        RETURN (SELECT CASE WHEN memories + versions > 0 THEN 'deleted' ELSE 'no_such_job' END
            FROM forget_jobs(ARRAY[_job]));
    ELSIF j.parent_seq IS NOT NULL AND EXISTS (SELECT FROM jobs WHERE id = j.parent_id) THEN
        RETURN 'is_a_child';
    END IF;
    WITH RECURSIVE kin AS (
        SELECT _job COLLATE "C" AS id
        UNION SELECT id FROM jobs WHERE _with_thread AND (target, thread) = (j.target, j.thread)
        UNION SELECT child.id FROM jobs child JOIN kin ON child.parent_id = kin.id)
    SELECT array_agg(id) INTO family FROM kin;
    PERFORM FROM jobs WHERE id = ANY (family) ORDER BY id FOR UPDATE;
    IF EXISTS (SELECT FROM jobs WHERE id = ANY (family) AND ended_at IS NULL AND NOT is_follow_up)
    THEN
        RETURN 'still_live';
    ELSIF NOT _force
        AND EXISTS (SELECT FROM outbox WHERE kind = 'result' AND job_id = ANY (family)) THEN
        RETURN 'unpublished';
    END IF;
    DELETE FROM outbox WHERE job_id = ANY (family);
    -- What a job that was cut short left to its thread is derived from it too.
    UPDATE threads SET left_snapshot = NULL, left_entries = NULL, left_writes = NULL
    WHERE (target, name) = (j.target, j.thread) AND left_by = _job;
    PERFORM remove_jobs(family);
    PERFORM forget_jobs(family);
    DELETE FROM threads WHERE _with_thread AND (target, name) = (j.target, j.thread);
    RETURN 'deleted';
END $$;
