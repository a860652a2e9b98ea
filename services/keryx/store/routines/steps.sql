-- What workers do to steps. Each call takes a batch, and can be repeated after a lost reply.
-- Rows are found by primary key alone and checked afterwards, so that no plan can pick an
-- index on state and scan the backlog.

-- Whether a worker of one version must leave a step to those of the step's: they are alive, and
-- newer or with a part that it lacks. Newer ones count for a little longer, so as to span a restart.
CREATE OR REPLACE FUNCTION is_for_others(_theirs int, _own int) RETURNS boolean
LANGUAGE sql STABLE {settings} AS $$
    SELECT EXISTS (
        SELECT FROM workers w WHERE _theirs = ANY (w.versions) AND w.roles <> '{keeper}' AND CASE
            WHEN _theirs > _own THEN w.beat_at + 3 * w.lease > now()
            ELSE w.beat_at + w.lease > now() AND NOT
                (SELECT parts FROM versions WHERE id = _theirs)
                <@ (SELECT parts FROM versions WHERE id = _own) END)
$$;

CREATE OR REPLACE FUNCTION find_overdue(_worker text, _role text, _seconds float8, _most int)
RETURNS TABLE (job_id text, seq int, priority int, is_prime_suspect boolean)
LANGUAGE sql STABLE {settings} AS $$
    WITH own AS MATERIALIZED (
        SELECT target, version FROM workers, unnest(targets, versions) AS offered(target, version)
        WHERE id = _worker),
    foreign_versions AS MATERIALIZED (
        SELECT v.id FROM versions v JOIN own USING (target)
        WHERE v.id <> own.version AND is_for_others(v.id, own.version)),
    open AS NOT MATERIALIZED (
        SELECT * FROM steps s WHERE role = _role
            AND (SELECT target FROM jobs WHERE id = s.job_id) = ANY (ARRAY(SELECT target FROM own))
            AND coalesce(version, 0) <> ALL (ARRAY(SELECT id FROM foreign_versions)))
    (SELECT job_id, seq, priority, NULL::boolean FROM open
    WHERE state = 'ready' AND priority IN (0, 1, 2)
        AND due_at < now() - make_interval(secs => _seconds)
    ORDER BY priority, due_at LIMIT _most)
    UNION ALL
    (SELECT job_id, seq, priority, blame > 0 OR deaths > 3 FROM open WHERE state = 'suspect'
    ORDER BY blame DESC, random() LIMIT 1)
$$;

CREATE OR REPLACE FUNCTION claim_steps(
    _worker text, _token bigint, _wanted jsonb, _watch_seconds float8, _stake int
) RETURNS TABLE (claim json) LANGUAGE plpgsql {settings} AS $$
DECLARE
    w workers;
    wanted record;
    s steps;
    j record;
    own_version int;
BEGIN
    SELECT * INTO w FROM workers WHERE id = _worker;
    IF NOT FOUND OR w.beat_at + w.lease < now() THEN
        RAISE EXCEPTION 'the worker has no lease' USING ERRCODE = 'KX001';
    END IF;
    FOR wanted IN
        SELECT DISTINCT job COLLATE "C", seq
        FROM jsonb_to_recordset(_wanted) AS r(job text, seq int) ORDER BY 1, 2
    LOOP
        SELECT * INTO s FROM steps WHERE job_id = wanted.job AND seq = wanted.seq FOR UPDATE;
        CONTINUE WHEN NOT FOUND OR s.role <> ALL (w.roles);
        SELECT own.target, own.traceparent, own.ancestors[1] AS root_id, own.callers,
            root.max_steps - root.steps AS steps_left,
            root.max_tokens - root.input_tokens - root.output_tokens AS tokens_left,
            root.max_seconds - root.active_seconds
                - extract(epoch FROM now() - root.running_since) AS seconds_left
        INTO j FROM jobs own JOIN jobs root ON root.id = coalesce(own.ancestors[1], own.id)
        WHERE own.id = s.job_id;
        own_version := w.versions[array_position(w.targets, j.target)];
        CONTINUE WHEN own_version IS NULL;
        IF s.state = (CASE WHEN _stake IS NULL THEN 'ready' ELSE 'suspect' END) THEN
            CONTINUE WHEN s.version <> own_version AND is_for_others(s.version, own_version);
            UPDATE steps SET state = 'running', worker = _worker, token = _token,
                version = own_version,
                started_at = now(), stake = _stake,
                watched_until = now() + make_interval(secs => _watch_seconds)
            WHERE job_id = s.job_id AND seq = s.seq;
        ELSIF s.state <> 'running' OR s.token <> _token THEN
            CONTINUE;
        END IF;
        claim := json_build_array(
            s.job_id, s.seq, _token, s.superstep, s.base, s.width, s.node, s.send, s.role,
            s.priority, s.failures, s.crashes, s.deferrals, s.answered,
            j.target, j.traceparent, j.steps_left, j.tokens_left, j.seconds_left,
            extract(epoch FROM CASE WHEN s.state = 'running' THEN s.started_at ELSE now() END
                - nullif(s.due_at, '-infinity')),
            s.noted, s.streamed, j.root_id, j.callers);
        RETURN NEXT;
    END LOOP;
END $$;

-- What a worker's cache lacks. Apart from the claim, and read-only, so that a worker that is
-- paused half-way through a large reply holds no lock. A job that is no longer the caller's is
-- left out, as its snapshot may have moved past the step.
CREATE OR REPLACE FUNCTION read_logs(_wanted jsonb)
RETURNS TABLE (n int, request text, snapshot_seq int, snapshot bytea, entries json, writes bytea[])
LANGUAGE plpgsql STABLE {settings} AS $$
DECLARE
    wanted record;
BEGIN
    FOR wanted IN SELECT * FROM jsonb_to_recordset(_wanted)
        AS r(n int, job text, seqs int[], token bigint, base int, cached int)
    LOOP
        CONTINUE WHEN NOT EXISTS (
            SELECT FROM steps
            WHERE job_id = wanted.job AND seq = ANY (wanted.seqs) AND token = wanted.token
                AND state <> 'done');
        n := wanted.n;
        request := NULL;
        IF wanted.cached IS NULL THEN
            SELECT j.request::text INTO request FROM jobs j WHERE id = wanted.job;
        END IF;
        -- Folding a few writes is cheaper than decoding the whole state.
        SELECT seq, state INTO snapshot_seq, snapshot FROM snapshots
        WHERE job_id = wanted.job AND (wanted.cached IS NULL OR seq > wanted.cached + 32);
        SELECT json_agg(json_build_array(s.superstep, s.node, s.send) ORDER BY s.seq),
            array_agg(s.writes ORDER BY s.seq)
        INTO entries, writes FROM steps s
        WHERE s.job_id = wanted.job AND s.writes IS NOT NULL
            AND s.seq > coalesce(snapshot_seq, wanted.cached, -1) AND s.seq <= wanted.base;
        RETURN NEXT;
    END LOOP;
END $$;

-- Notes that a call which must not be repeated is about to start. Returns those that may go on.
CREATE OR REPLACE FUNCTION mark_effects(_marks jsonb) RETURNS SETOF int
LANGUAGE plpgsql {settings} AS $$
DECLARE
    m record;
BEGIN
    FOR m IN SELECT * FROM jsonb_to_recordset(_marks)
        AS r(n int, job text, seq int, token bigint, tool text, arguments text)
        ORDER BY job COLLATE "C", seq
    LOOP
        UPDATE steps SET effect = 'unknown', tool = m.tool, arguments = m.arguments::json
        WHERE job_id = m.job AND seq = m.seq AND token = m.token AND ended_at IS NULL;
        IF FOUND THEN
            RETURN NEXT m.n;
        END IF;
    END LOOP;
END $$;

-- Returns whether this was the last of several parallel steps, and so inserted their join.
CREATE OR REPLACE FUNCTION finish_step(s steps, r step_report, _writes bytea, _state bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    width int := coalesce(jsonb_array_length(r.successors), 0);
    j record;
BEGIN
    UPDATE steps SET state = 'done', writes = _writes, error = NULL, ended_at = now(),
        effect = coalesce(r.effect, effect), tool = coalesce(r.tool, tool),
        arguments = coalesce(r.arguments::json, arguments)
    WHERE job_id = s.job_id AND seq = s.seq;
    IF s.state = 'unknown' THEN
        UPDATE waits SET closed_at = now()
        WHERE job_id = s.job_id AND seq = s.seq AND closed_at IS NULL;
        UPDATE jobs SET open_waits = open_waits - 1 WHERE id = s.job_id;
        PERFORM settle_job(s.job_id);
    END IF;
    UPDATE jobs SET
        pending = CASE WHEN s.width = 1 THEN width ELSE pending - 1 END,
        steps = steps + r.counted::int,
        input_tokens = input_tokens + r.input_tokens,
        output_tokens = output_tokens + r.output_tokens
    WHERE id = s.job_id
    RETURNING pending, open_waits > 0 OR error IS NOT NULL AS unsettled
    INTO j;

    IF s.width > 1 AND j.pending = 0 THEN
        INSERT INTO steps (job_id, seq, superstep, base, width, node, version, role, priority)
        VALUES (s.job_id, s.base + s.width + 1, s.superstep + 1, s.base + s.width, 1, '__join__',
            (SELECT max(version) FROM steps WHERE job_id = s.job_id AND seq > s.base),
            s.role, s.priority);
        UPDATE jobs SET pending = 1 WHERE id = s.job_id;
    ELSIF width > 0 THEN
        INSERT INTO steps (job_id, seq, superstep, base, width, node, send, role, priority,
            version)
        SELECT s.job_id, s.seq + place, s.superstep + (s.node <> '__join__')::int, s.seq, width,
            task ->> 0, (task ->> 1)::int, task ->> 2, s.priority, s.version
        FROM jsonb_array_elements(r.successors) WITH ORDINALITY successor(task, place);
        IF _state IS NOT NULL THEN
            INSERT INTO snapshots VALUES (s.job_id, s.seq, _state)
            ON CONFLICT (job_id) DO UPDATE SET seq = excluded.seq, state = excluded.state;
        END IF;
    ELSIF s.width = 1 THEN
        PERFORM complete_job(s.job_id, r.output, _state);
    END IF;
    IF j.unsettled THEN
        PERFORM settle_job(s.job_id);
    END IF;
    RETURN s.width > 1 AND j.pending = 0;
END $$;

-- Every outcome but done. A step whose effect began and has no result never runs again unasked.
CREATE OR REPLACE FUNCTION suspend_step(s steps, r step_report) RETURNS void
LANGUAGE plpgsql {settings} AS $$
DECLARE
    failing boolean;
    next_state text := CASE r.outcome
        WHEN 'wait' THEN 'waiting' WHEN 'fail' THEN 'failed' WHEN 'release' THEN 'ready'
        ELSE 'scheduled' END;
BEGIN
    UPDATE jobs SET input_tokens = input_tokens + r.input_tokens,
        output_tokens = output_tokens + r.output_tokens
    WHERE id = s.job_id RETURNING error IS NOT NULL INTO failing;
    UPDATE steps SET
        state = CASE WHEN failing AND next_state <> 'failed' THEN 'cancelled' ELSE next_state END,
        due_at = CASE WHEN r.outcome = 'release' THEN '-infinity'
            ELSE now() + make_interval(secs => coalesce(r.delay, 0)) END,
        token = CASE WHEN r.alive AND r.outcome = 'release' AND effect = 'unknown' THEN token END,
        failures = failures + (r.outcome = 'retry')::int,
        deferrals = deferrals + (r.outcome = 'defer')::int,
        -- To ask a question or to be retried, on the author's word, is to be run again.
        effect = CASE WHEN r.outcome = 'release' THEN effect
            WHEN r.outcome = 'fail' THEN coalesce(r.effect, effect) END,
        error = coalesce(r.error::json, error),
        ended_at = CASE WHEN r.outcome = 'fail' THEN now() END
    WHERE job_id = s.job_id AND seq = s.seq;
    IF r.outcome = 'fail' THEN
        PERFORM fail_job(s.job_id, r.error::json);
    ELSIF failing THEN
        NULL;
    ELSIF r.reason = 'child' THEN
        PERFORM start_child(s, r.new_jobs);
    ELSIF r.outcome = 'wait' THEN
        PERFORM open_wait(s.job_id, s.seq, r.reason, r.value::json, r.key, r.caller);
    ELSIF r.outcome = 'release' AND s.effect = 'unknown' THEN
        PERFORM open_unknown_wait(s, CASE WHEN r.alive THEN s.token END);
    END IF;
    PERFORM settle_job(s.job_id);
END $$;

-- Returns the reports that passed the fence.
CREATE OR REPLACE FUNCTION commit_steps(_reports jsonb, _writes bytea[], _states bytea[])
RETURNS TABLE (n int, joined boolean) LANGUAGE plpgsql {settings} AS $$
DECLARE
    r step_report;
    s steps;
BEGIN
    FOR r IN SELECT * FROM jsonb_populate_recordset(NULL::step_report, _reports)
        ORDER BY coalesce(root, job) COLLATE "C", job COLLATE "C", seq
    LOOP
        IF r.root IS NOT NULL THEN  -- its lock stands for the whole family's
            PERFORM FROM jobs WHERE id = r.root FOR NO KEY UPDATE;
        END IF;
        PERFORM FROM jobs WHERE id = r.job FOR NO KEY UPDATE;
        SELECT * INTO s FROM steps WHERE job_id = r.job AND seq = r.seq FOR UPDATE;
        CONTINUE WHEN s.token IS DISTINCT FROM r.token;  -- the fence
        n := r.n;
        joined := false;
        IF s.state = 'done' THEN
            joined := s.width > 1 AND EXISTS (
                SELECT FROM steps WHERE job_id = s.job_id AND seq = s.base + s.width + 1);
            RETURN NEXT;
            CONTINUE;
        ELSIF s.state <> 'running' AND (s.state <> 'unknown' OR r.outcome <> 'done') THEN
            UPDATE steps SET token = NULL WHERE job_id = s.job_id AND seq = s.seq AND NOT r.alive;
            CONTINUE;
        END IF;
        IF r.events IS NOT NULL THEN
            PERFORM add_events(r.job, r.events);
        END IF;
        IF r.new_jobs IS NOT NULL AND r.reason IS DISTINCT FROM 'child' THEN
            PERFORM accept_jobs(r.new_jobs, r.job);
        END IF;
        IF r.root IS NOT NULL THEN
            PERFORM charge_ancestors(r);
        END IF;
        IF s.noted AND (r.outcome = 'done' OR r.afresh) THEN
            DELETE FROM notes WHERE job_id = s.job_id AND seq = s.seq;
        END IF;
        IF r.outcome = 'done' THEN
            joined := finish_step(s, r, _writes[r.n + 1], _states[r.n + 1]);
        ELSE
            PERFORM suspend_step(s, r);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
