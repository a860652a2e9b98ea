-- Storing a score, overruling it and asking for one. Each holds its job's row lock.

-- Returns stored, repeat, stale if the job has been deleted or retried since it was read, or kept
-- if the judge failed on a run that it had scored before.
CREATE OR REPLACE FUNCTION store_score(
    _job text, _sequence int, _by text, _values float8[], _earned boolean, _findings json,
    _letter json
) RETURNS text LANGUAGE plpgsql {settings} AS $$
DECLARE
    j jobs;
    is_overruled boolean;
BEGIN
    SELECT * INTO j FROM jobs WHERE id = _job FOR NO KEY UPDATE;
    IF NOT FOUND OR j.ended_at IS NULL OR j.sequence <> _sequence THEN
        RETURN 'stale';
    ELSIF _values[1] IS NULL AND EXISTS (
        SELECT FROM scores WHERE job_id = _job AND overall IS NOT NULL AND scored_at > j.ended_at)
    THEN
        RETURN CASE WHEN EXISTS (SELECT FROM scores WHERE job_id = _job AND scored_by = _by)
            THEN 'repeat' ELSE 'kept' END;
    ELSIF is_evaluation(j) THEN
        _earned := false;
        _letter := NULL;
    END IF;
    INSERT INTO scores AS s (job_id, target, overall, state_validity, tool_precision,
        plan_coherence, factual_grounding, earned, findings, scored_by)
    VALUES (_job, j.target, _values[1], _values[2], _values[3], _values[4], _values[5], _earned,
        _findings, _by)
    ON CONFLICT (job_id) DO UPDATE SET overall = excluded.overall,
        state_validity = excluded.state_validity, tool_precision = excluded.tool_precision,
        plan_coherence = excluded.plan_coherence, factual_grounding = excluded.factual_grounding,
        earned = _earned, findings = _findings, scored_by = _by, scored_at = clock_timestamp()
    WHERE s.scored_by <> _by
    RETURNING overruled_to IS NOT NULL INTO is_overruled;
    IF NOT FOUND THEN
        RETURN 'repeat';
    ELSIF _letter IS NULL OR is_overruled THEN
        PERFORM settle_low_score(_job);
    ELSE
        PERFORM add_low_score(_job, _letter);
    END IF;
    RETURN 'stored';
END $$;

-- A job has one such letter, which is published when it opens.
CREATE OR REPLACE FUNCTION add_low_score(_job text, _reason json) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    UPDATE low_scores SET reason = _reason WHERE job_id = _job AND redriven_at IS NULL;
    IF NOT FOUND THEN
        DELETE FROM low_scores WHERE job_id = _job;
        -- By way of dead_letters, so that all letters have one numbering.
        PERFORM add_letter('low_score', _job, _reason, NULL, NULL);
        WITH added AS (
            DELETE FROM dead_letters WHERE job_id = _job AND kind = 'low_score' RETURNING *)
        INSERT INTO low_scores SELECT * FROM added;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION settle_low_score(_job text) RETURNS void LANGUAGE sql {settings} AS $$
    UPDATE low_scores SET redriven_at = now() WHERE job_id = _job AND redriven_at IS NULL
$$;

-- Returns applied, no_such_job, not_completed or no_score.
CREATE OR REPLACE FUNCTION overrule_score(_job text, _harvest boolean, _by text, _note json)
RETURNS text LANGUAGE plpgsql {settings} AS $$
DECLARE
    j jobs;
BEGIN
    SELECT * INTO j FROM jobs WHERE id = _job FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN 'no_such_job';
    ELSIF _harvest AND j.status <> 'completed' THEN
        RETURN 'not_completed';
    ELSIF _harvest AND is_evaluation(j) THEN
        RETURN 'is_evaluation';
    END IF;
    UPDATE scores SET overruled_to = _harvest, overruled_by = _by, note = _note,
        overruled_at = now()
    WHERE job_id = _job;
    IF NOT FOUND THEN
        RETURN 'no_score';
    END IF;
    PERFORM settle_low_score(_job);
    RETURN 'applied';
END $$;

-- Queues scoring for all of the jobs; or for none, and returns the first that cannot be, and why.
CREATE OR REPLACE FUNCTION request_scores(_jobs text[]) RETURNS TABLE (job text, problem text)
LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM FROM jobs WHERE id = ANY (_jobs) ORDER BY id FOR NO KEY UPDATE;
    RETURN QUERY SELECT * FROM (
        SELECT wanted, CASE
            WHEN j.id IS NULL THEN 'no_such_job'
            WHEN j.target NOT LIKE 'agent:%' THEN 'not_an_agent'
            WHEN j.status NOT IN ('completed', 'failed') THEN 'not_finished'
            WHEN j.steps = 0 THEN 'no_steps'
            WHEN NOT coalesce((SELECT bool_or('score:' || j.target = ANY (targets)) FROM workers
                WHERE beat_at + lease > now() AND targets <> '{}'), true) THEN 'not_offered'
        END AS why FROM unnest(_jobs) wanted LEFT JOIN jobs j ON j.id = wanted) checked
    WHERE why IS NOT NULL LIMIT 1;
    IF NOT FOUND THEN
        PERFORM add_follow_up(j, 'score:' || j.target)
        FROM jobs j WHERE id = ANY (_jobs) AND NOT EXISTS (
            SELECT FROM jobs f
            WHERE f.parent_id = j.id AND f.target = 'score:' || j.target AND f.status = 'queued')
        ORDER BY arrival;
    END IF;
END $$;
