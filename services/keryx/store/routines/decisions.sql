-- What people decide. Each function returns a word for what came of it.

CREATE OR REPLACE FUNCTION worker_may_be_alive(_worker text) RETURNS boolean
LANGUAGE sql STABLE {settings} AS $$
    SELECT EXISTS (
        SELECT FROM workers w WHERE w.id = _worker AND (
            greatest(w.beat_at, pg_postmaster_start_time()) + w.lease > now()
            -- A killed process's connection closes; a paused one's stays open.
            OR EXISTS (SELECT FROM pg_stat_activity a
                WHERE a.pid = w.session_pid AND a.application_name = w.id)))
$$;

CREATE OR REPLACE FUNCTION attempt_may_be_alive(s steps) RETURNS boolean
LANGUAGE sql STABLE {settings} AS $$ SELECT s.token IS NOT NULL AND worker_may_be_alive(s.worker) $$;

-- _shape is what the caller saw in _answer: boolean, retry, done, fail or other.
CREATE OR REPLACE FUNCTION answer_wait(
    _job text, _wait text, _answer json, _shape text, _force boolean
) RETURNS text LANGUAGE plpgsql {settings} AS $$
DECLARE
    w waits;
    s steps;
BEGIN
    SELECT * INTO w FROM waits WHERE id = _wait AND job_id = _job;
    IF NOT FOUND THEN
        RETURN 'no_such_wait';
    ELSIF w.closed_at IS NOT NULL THEN
        RETURN CASE WHEN w.answer::text = _answer::text THEN 'repeat' ELSE 'already_settled' END;
    ELSIF w.reason IN ('approval', 'guard') AND _shape <> 'boolean' THEN
        RETURN 'needs_boolean';
    ELSIF w.reason = 'outcome_unknown' AND _shape NOT IN ('retry', 'done', 'fail') THEN
        RETURN 'needs_action';
    END IF;
    SELECT * INTO s FROM steps WHERE job_id = _job AND seq = w.seq FOR UPDATE;
    IF _shape = 'retry' AND NOT _force
        AND (s.state = 'unknown' AND attempt_may_be_alive(s) OR worker_may_be_alive(w.caller)) THEN
        RETURN 'needs_force';
    END IF;
    UPDATE waits SET closed_at = now(), answer = _answer WHERE id = _wait;
    UPDATE jobs SET open_waits = open_waits - 1 WHERE id = _job;
    IF w.reason = 'outcome_unknown' AND _shape = 'fail' THEN
        PERFORM fail_step(s, 'outcome_unknown', format(
            'The outcome of %s (step %s) was unknown, and the answer was to fail the job.',
            coalesce(s.tool, s.node), s.seq));
    ELSE
        UPDATE steps SET state = 'scheduled', due_at = now(), token = NULL, answered = true,
            effect = CASE WHEN s.state = 'unknown' AND _shape = 'done' THEN 'completed' END
        WHERE job_id = _job AND seq = w.seq;
        PERFORM settle_job(_job);
    END IF;
    RETURN 'applied';
END $$;

CREATE OR REPLACE FUNCTION cancel_job(j jobs) RETURNS text LANGUAGE plpgsql {settings} AS $$
BEGIN
    IF j.ended_at IS NOT NULL THEN
        RETURN CASE WHEN j.status = 'cancelled' THEN 'repeat' ELSE 'already_ended' END;
    END IF;
    PERFORM stop_steps(j.id, false);
    PERFORM conclude(j.id, 'cancelled');
    RETURN 'applied';
END $$;

CREATE OR REPLACE FUNCTION retry_job(j jobs) RETURNS text LANGUAGE plpgsql {settings} AS $$
DECLARE
    s steps;
    child jobs;
    started boolean := EXISTS (SELECT FROM steps WHERE job_id = j.id);
BEGIN
    IF j.request IS NULL THEN
        RETURN 'never_a_job';
    ELSIF j.status NOT IN ('failed', 'cancelled') THEN
        RETURN 'not_failed';
    ELSIF started AND j.thread IS NOT NULL THEN
        PERFORM FROM offers WHERE target = j.target FOR NO KEY UPDATE;  -- keeps admission out
        PERFORM lock_thread(j.target, j.thread);
        IF EXISTS (
            SELECT FROM jobs other WHERE (other.target, other.thread) = (j.target, j.thread)
                AND other.status IN ('running', 'waiting')
        ) OR EXISTS (
            SELECT FROM threads WHERE (target, name) = (j.target, j.thread)
                AND updated_at > j.ended_at
                -- Until its start is done, a job has taken nothing from its thread.
                AND EXISTS (SELECT FROM steps WHERE job_id = j.id AND seq = 0 AND state = 'done'))
        THEN
            RETURN 'thread_moved_on';
        END IF;
    END IF;
    -- The job's span has been exported, so the rest of the job gets a new one beneath it.
    UPDATE jobs SET status = CASE WHEN started THEN 'running' ELSE 'queued' END,
        error = NULL, ended_at = NULL, started_at = now(),
        running_since = CASE WHEN started THEN now() END,
        parent_span = split_part(traceparent, '-', 3),
        traceparent = overlay(traceparent PLACING left(md5(random()::text), 16) FROM 37)
    WHERE id = j.id;
    UPDATE dead_letters SET redriven_at = now()
    WHERE job_id = j.id AND kind = 'failed_job' AND redriven_at IS NULL;
    DELETE FROM scores WHERE job_id = j.id AND overruled_to IS NULL;  -- it is scored anew
    FOR s IN SELECT * FROM steps WHERE job_id = j.id AND state IN ('failed', 'cancelled') LOOP
        SELECT * INTO child FROM jobs WHERE parent_id = j.id AND parent_seq = s.seq;
        IF FOUND AND NOT s.answered THEN  -- it was cancelled with this job
            UPDATE steps SET state = 'delegated', ended_at = NULL
            WHERE job_id = s.job_id AND seq = s.seq;
            PERFORM retry_job(child);
        ELSIF s.effect IN ('unknown', 'completed') THEN  -- it ran, or may have, and left no result
            PERFORM open_unknown_wait(s, s.token);
        ELSE
            UPDATE steps SET state = 'scheduled', due_at = now(), effect = NULL, ended_at = NULL,
                token = NULL, failures = 0, crashes = 0, deaths = 0, blame = 0, deferrals = 0
            WHERE job_id = s.job_id AND seq = s.seq;
        END IF;
    END LOOP;
    PERFORM settle_job(j.id);
    RETURN 'applied';
END $$;

CREATE OR REPLACE FUNCTION decide(
    _type text, _job text, _wait text, _answer json, _shape text, _force boolean,
    _by text, _note json, _source text
) RETURNS text LANGUAGE plpgsql {settings} AS $$
DECLARE
    j jobs;
    known text;
    verdict text;
BEGIN
    IF _type = 'cancel' THEN  -- holding the id orders this against the job's arrival
        INSERT INTO job_ids VALUES (_job, NULL)
        ON CONFLICT (id) DO UPDATE SET digest = job_ids.digest RETURNING digest INTO known;
    END IF;
    -- A job shows the waits of its children, and takes answers to them.
    _job := coalesce(
        (SELECT job_id FROM waits WHERE id = _wait AND job_id = ANY (family_of(_job))), _job);
    PERFORM FROM jobs WHERE id = (SELECT ancestors[1] FROM jobs WHERE id = _job) FOR NO KEY UPDATE;
    SELECT * INTO j FROM jobs WHERE id = _job FOR NO KEY UPDATE;
    IF EXISTS (SELECT FROM decisions WHERE source = _source)
        OR EXISTS (SELECT FROM dead_letters WHERE source = _source) THEN
        RETURN 'repeat';
    ELSIF _type = 'cancel' AND known IS NULL THEN
        verdict := 'kept';
    ELSIF j.id IS NULL THEN
        RETURN 'no_such_job';
    ELSIF _type = 'retry' AND j.parent_seq IS NOT NULL THEN
        RETURN 'is_a_child';
    ELSE
        verdict := CASE _type
            WHEN 'resume' THEN answer_wait(_job, _wait, _answer, _shape, _force)
            WHEN 'cancel' THEN cancel_job(j)
            ELSE retry_job(j) END;
    END IF;
    -- A second cancel is recorded too, or its redelivery could undo a later retry.
    IF verdict IN ('applied', 'kept') OR verdict = 'repeat' AND _type = 'cancel' THEN
        INSERT INTO decisions (job_id, type, wait_id, decided_by, note, source)
        VALUES (_job, _type, _wait, _by, _note, _source);
    END IF;
    RETURN verdict;
END $$;

-- An approval that expires is rejected. No other kind of wait has an answer that is safe to assume.
CREATE OR REPLACE FUNCTION expire_waits(_most int) RETURNS int LANGUAGE plpgsql {settings} AS $$
DECLARE
    w waits;
    s steps;
    expired int := 0;
BEGIN
    FOR w IN SELECT * FROM waits WHERE closed_at IS NULL AND expires_at <= now() LIMIT _most LOOP
        PERFORM FROM jobs WHERE id = w.job_id FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND OR (SELECT closed_at IS NOT NULL FROM waits WHERE id = w.id);
        IF w.reason = 'approval' THEN
            PERFORM decide('resume', w.job_id, w.id, 'false', 'boolean', false, 'keryx',
                '"Nobody answered before the wait expired."', NULL);
        ELSE
            SELECT * INTO s FROM steps WHERE job_id = w.job_id AND seq = w.seq;
            PERFORM fail_step(s, 'wait_expired', format(
                'Nobody answered the %s wait of step %s (%s) in time. Retry the job to ask again.',
                w.reason, s.seq, s.node));
        END IF;
        expired := expired + 1;
    END LOOP;
    RETURN expired;
END $$;
