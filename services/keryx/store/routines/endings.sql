-- How a job comes to wait or end. Callers hold the job's row lock.
-- A step whose effect began keeps its token until its worker reports that the call has stopped.
-- That lets a late result count, and tells a person who wants a retry that the call may be alive.

CREATE OR REPLACE FUNCTION failure(code text, message text) RETURNS json
LANGUAGE sql STABLE AS $$ SELECT json_build_object('code', code, 'message', message) $$;

CREATE OR REPLACE FUNCTION wait_json(w waits) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'wait_id', w.id, 'reason', w.reason, 'value', w.value, 'expires_at', w.expires_at)
$$;

CREATE OR REPLACE FUNCTION result_of(j jobs) RETURNS json LANGUAGE plpgsql STABLE {settings} AS $$
DECLARE
    open json;
    effects json;
BEGIN
    IF j.status IN ('queued', 'running') THEN
        RETURN NULL;
    ELSIF j.status = 'waiting' THEN
        SELECT json_agg(wait_json(w) ORDER BY w.job_id, w.seq) INTO open
        FROM waits w WHERE w.job_id = ANY (family_of(j.id)) AND w.closed_at IS NULL;
    ELSIF j.status <> 'completed' THEN
        SELECT json_agg(json_build_object(
            'job', job_id, 'step', seq, 'node', node, 'tool', tool, 'arguments', arguments,
            'status', effect
        ) ORDER BY job_id <> j.id, job_id, seq) INTO effects
        FROM steps WHERE job_id = ANY (family_of(j.id)) AND effect IS NOT NULL;
    ELSIF j.output_pieces IS NOT NULL THEN
        SELECT string_agg(p.body, '' ORDER BY wanted.place)::json INTO j.output
        FROM unnest(j.output_pieces) WITH ORDINALITY wanted(id, place)
        JOIN output_pieces p USING (id);
    END IF;
    RETURN json_build_object(
        'schema_version', '1.0',
        'event_id', md5(j.traceparent || j.sequence)::uuid,
        'id', j.id,
        'sequence', j.sequence,
        'status', j.status,
        'output', j.output,
        'error', j.error,
        'waiting', coalesce(open, '[]'),
        'effects', coalesce(effects, '[]'),
        'usage', json_build_object(
            'input_tokens', j.input_tokens, 'output_tokens', j.output_tokens,
            'usd', round(coalesce(j.usd, 0)::numeric, 9)::float8, 'steps', j.steps),
        'metadata', j.metadata,
        'parent', j.parent_id,
        'reference', NULL,
        'trace_id', split_part(j.traceparent, '-', 2));
END $$;

-- A job of `keryx eval`. Its metadata is read as text, since looking inside json can fail.
CREATE OR REPLACE FUNCTION is_evaluation(j jobs) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT strpos(j.metadata::text, '"keryx_eval":') > 0
$$;

-- Gives the job a status that is published, and puts that result in the outbox.
CREATE OR REPLACE FUNCTION conclude(
    _job text, _status text, _output json = NULL, _output_bytes int = 0
) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    j jobs;
    result json;
    was_waiting boolean := false;
    followers text[];
BEGIN
    IF _status IN ('failed', 'cancelled') THEN
        was_waiting := (SELECT status = 'waiting' FROM jobs WHERE id = _job);
        PERFORM leave_to_thread(_job, _status);
    END IF;
    UPDATE jobs SET
        status = _status,
        output = _output,
        sequence = sequence + 1,
        active_seconds = active_seconds + coalesce(extract(epoch FROM now() - running_since), 0),
        running_since = NULL,
        ended_at = CASE WHEN _status <> 'waiting' THEN clock_timestamp() END
    WHERE id = _job RETURNING * INTO j;
    IF j.is_follow_up THEN
        RETURN;
    END IF;
    result := CASE WHEN _status <> 'completed' THEN result_of(j) END;
    INSERT INTO outbox (kind, job_id, body, bytes, trace)
    VALUES ('result', _job, result, coalesce(octet_length(result::text), _output_bytes),
        json_build_object(
            'traceparent', j.traceparent, 'parent_span', j.parent_span, 'target', j.target,
            'status', _status, 'is_offered', EXISTS (SELECT FROM offers WHERE target = j.target),
            'started', extract(epoch FROM j.started_at), 'ended', extract(epoch FROM j.ended_at)))
    RETURNING ARRAY(SELECT target FROM offers
        WHERE follows = j.target AND withdrawn_at IS NULL AND share > sampling_point(_job))
    INTO followers;
    IF followers <> '{}' AND _status IN ('completed', 'failed') AND j.steps > 0
        AND NOT is_evaluation(j) AND j.rerun_of IS NULL THEN
        PERFORM start_follow_up(j, follower) FROM unnest(followers) follower;
    END IF;
    IF j.parent_seq IS NOT NULL THEN
        PERFORM tell_parent(j, was_waiting);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION add_letter(
    _kind text, _job text, _reason json, _payload bytea, _source text
) RETURNS boolean LANGUAGE plpgsql {settings} AS $$
BEGIN
    WITH letter AS (
        INSERT INTO dead_letters (kind, job_id, reason, payload, source)
        VALUES (_kind, _job, _reason, _payload, _source)
        ON CONFLICT (source) DO NOTHING RETURNING id)
    INSERT INTO outbox (kind, job_id, ref) SELECT 'letter', _job, id FROM letter;
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION add_events(_job text, _lines text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH added AS (INSERT INTO events (job_id, lines) VALUES (_job, _lines) RETURNING id)
    INSERT INTO outbox (kind, job_ids, refs, bytes)
    SELECT 'events', ARRAY[_job], ARRAY[id], octet_length(_lines) FROM added;
END $$;

-- For what befalls a step while no worker holds it.
CREATE OR REPLACE FUNCTION add_error_event(s steps, _code text, _message text) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM add_events(s.job_id, json_build_object(
        'schema_version', '1.0', 'event_id', gen_random_uuid(), 'session_id', s.job_id,
        'timestamp', clock_timestamp(), 'type', 'error', 'step_id', 'step-' || s.seq,
        'step_index', s.seq, 'status', 'failed', 'error_code', _code, 'error_message', _message,
        'node', s.node, 'role', s.role, 'attempt', 1 + s.failures + s.crashes, 'worker', s.worker
    )::text);
END $$;

-- Publishes the job as waiting or failed, if that is what it now amounts to.
CREATE OR REPLACE FUNCTION settle_job(_job text) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    j jobs;
BEGIN
    SELECT * INTO j FROM jobs WHERE id = _job;
    IF j.ended_at IS NOT NULL THEN
        RETURN;
    ELSIF j.error IS NOT NULL THEN
        IF NOT EXISTS (SELECT FROM steps WHERE job_id = _job AND state = 'running') THEN
            PERFORM conclude(_job, 'failed');
            -- A child's parent deals with that, and whoever made an evaluation or a rerun does.
            IF j.parent_seq IS NOT NULL OR j.is_follow_up OR is_evaluation(j)
                OR j.rerun_of IS NOT NULL THEN
                RETURN;
            END IF;
            -- A job that never started is in effect an unusable message, so its bytes go too,
            -- unless they may hold credentials.
            PERFORM add_letter('failed_job', _job, j.error, CASE
                WHEN j.status = 'queued' AND j.request::text NOT LIKE '%"context"%'
                THEN convert_to(j.request::text, 'UTF8') END, NULL);
        END IF;
    ELSIF j.open_waits > 0 AND j.open_waits = j.pending THEN
        IF j.status = 'running' THEN
            PERFORM conclude(_job, 'waiting');
        END IF;
    ELSIF j.status = 'waiting' THEN
        UPDATE jobs SET status = 'running', running_since = now() WHERE id = _job RETURNING * INTO j;
        IF j.parent_seq IS NOT NULL THEN
            PERFORM tell_parent(j, true);
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION stop_steps(_job text, _spare_effects boolean) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    UPDATE steps SET state = 'cancelled', ended_at = now(),
        token = CASE WHEN effect = 'unknown' THEN token END
    WHERE job_id = _job AND state NOT IN ('done', 'failed', 'cancelled')
        AND NOT (_spare_effects AND state = 'running' AND effect IS NOT NULL);
    UPDATE waits SET closed_at = now() WHERE job_id = _job AND closed_at IS NULL;
    UPDATE jobs SET open_waits = 0 WHERE id = _job;
    PERFORM cancel_job(child) FROM (
        SELECT c AS child FROM jobs c
        WHERE parent_id = _job AND parent_seq IS NOT NULL AND ended_at IS NULL
        ORDER BY id FOR NO KEY UPDATE) children;
END $$;

-- Effects in flight are let finish, so that the failed result can say what became of them.
CREATE OR REPLACE FUNCTION fail_job(_job text, _error json) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    UPDATE jobs SET error = coalesce(error, _error) WHERE id = _job;
    PERFORM stop_steps(_job, true);
    PERFORM settle_job(_job);
END $$;

CREATE OR REPLACE FUNCTION fail_step(s steps, _code text, _message text) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    UPDATE steps SET state = 'failed', error = failure(_code, _message), ended_at = now(),
        token = CASE WHEN effect = 'unknown' THEN token END
    WHERE job_id = s.job_id AND seq = s.seq;
    PERFORM add_error_event(s, _code, _message);
    PERFORM fail_job(s.job_id, failure(_code, _message));
END $$;

CREATE OR REPLACE FUNCTION complete_job(_job text, _output text[], _thread_state bytea)
RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    j jobs;
    whole text := array_to_string(_output, '');
BEGIN
    SELECT * INTO j FROM jobs WHERE id = _job;
    IF j.thread IS NOT NULL THEN
        -- This also locks the thread, against the removal of pieces that are about to be shared.
        PERFORM set_thread(j.target, j.thread, _thread_state, NULL);
        INSERT INTO output_pieces (target, thread, hash, body)
        SELECT j.target, j.thread, sha256(convert_to(body, 'UTF8')), body FROM unnest(_output) body
        ON CONFLICT DO NOTHING;
        UPDATE jobs SET output_pieces = ARRAY(
            SELECT p.id FROM unnest(_output) WITH ORDINALITY wanted(body, place)
            JOIN output_pieces p ON (p.target, p.thread, p.hash)
                = (j.target, j.thread, sha256(convert_to(wanted.body, 'UTF8')))
            ORDER BY wanted.place)
        WHERE id = _job;
    END IF;
    DELETE FROM snapshots WHERE job_id = _job;
    PERFORM conclude(_job, 'completed', CASE WHEN j.thread IS NULL THEN whole::json END,
        octet_length(whole));
END $$;

CREATE OR REPLACE FUNCTION open_wait(
    _job text, _seq int, _reason text, _value json, _key text = NULL, _caller text = NULL
) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    w waits;
    seconds float8;
BEGIN
    UPDATE jobs SET open_waits = open_waits + 1 WHERE id = _job RETURNING wait_seconds INTO seconds;
    INSERT INTO waits (job_id, seq, reason, value, key, caller, expires_at)
    VALUES (_job, _seq, _reason, _value, _key, _caller, now() + make_interval(secs => seconds))
    RETURNING * INTO w;
    INSERT INTO outbox (kind, job_id, body) VALUES ('webhook', _job,
        json_build_object('schema_version', '1.0', 'id', _job, 'wait', wait_json(w)));
END $$;

CREATE OR REPLACE FUNCTION open_unknown_wait(s steps, _token bigint) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    UPDATE steps SET state = 'unknown', token = _token WHERE job_id = s.job_id AND seq = s.seq;
    PERFORM open_wait(s.job_id, s.seq, 'outcome_unknown', CASE
        WHEN s.tool IS NULL THEN json_build_object('node', s.node)
        ELSE json_build_object('tool', s.tool, 'arguments', s.arguments) END);
END $$;
