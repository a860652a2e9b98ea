-- Jobs that a step of another job waits for. Callers hold the root's row lock.

-- The job, and those that it waits or has waited for, at any depth.
CREATE OR REPLACE FUNCTION family_of(_job text) RETURNS text[] LANGUAGE sql STABLE {settings} AS $$
    WITH RECURSIVE kin AS (
        SELECT _job COLLATE "C" AS id
        UNION ALL
        SELECT c.id FROM kin JOIN jobs c ON c.parent_id = kin.id AND c.parent_seq IS NOT NULL)
    SELECT array_agg(id) FROM kin
$$;

-- A child bypasses admission: its parent holds a place, and could otherwise wait for ever.
CREATE OR REPLACE FUNCTION start_child(s steps, _jobs jsonb) RETURNS void
LANGUAGE plpgsql {settings} AS $$
DECLARE
    child jobs;
BEGIN
    IF (SELECT accept_jobs(_jobs, s.job_id)) <> 'accepted' THEN
        RAISE EXCEPTION 'the id of the child job, %, is taken', _jobs -> 0 ->> 'id';
    END IF;
    UPDATE jobs c SET parent_seq = s.seq, ancestors = p.ancestors || p.id,
        callers = p.callers || p.target::text
    FROM jobs p WHERE c.id = _jobs -> 0 ->> 'id' AND p.id = s.job_id RETURNING c.* INTO child;
    UPDATE steps SET state = 'delegated' WHERE job_id = s.job_id AND seq = s.seq;
    PERFORM start_job(child.id, (SELECT entry_role FROM offers WHERE target = child.target));
END $$;

-- Accepts the jobs that a step has sent, and charges its ancestors with what it spent.
CREATE OR REPLACE FUNCTION tell_kin(r step_report) RETURNS void LANGUAGE plpgsql {settings} AS $$
BEGIN
    IF r.new_jobs IS NOT NULL AND r.reason IS DISTINCT FROM 'child' THEN
        PERFORM accept_jobs(r.new_jobs, r.job);
    END IF;
    IF r.root IS NOT NULL THEN
        UPDATE jobs SET steps = steps + r.counted::int,
            input_tokens = input_tokens + r.input_tokens,
            output_tokens = output_tokens + r.output_tokens
        WHERE id = ANY ((SELECT ancestors FROM jobs WHERE id = r.job)::text[]);
    END IF;
END $$;

-- A child that waits for a person counts as a wait of its parent's, and one that ends answers it.
CREATE OR REPLACE FUNCTION tell_parent(child jobs, _was_waiting boolean) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM FROM jobs WHERE id = child.parent_id FOR NO KEY UPDATE;
    IF (SELECT state FROM steps WHERE job_id = child.parent_id AND seq = child.parent_seq)
        IS DISTINCT FROM 'delegated' THEN
        RETURN;
    END IF;
    UPDATE jobs SET open_waits = open_waits + (child.status = 'waiting')::int - _was_waiting::int
    WHERE id = child.parent_id;
    IF child.ended_at IS NOT NULL THEN
        UPDATE steps SET state = 'scheduled', due_at = now(), answered = true
        WHERE job_id = child.parent_id AND seq = child.parent_seq;
    END IF;
    PERFORM settle_job(child.parent_id);
END $$;
