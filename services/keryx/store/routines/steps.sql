-- What workers do to steps. Each call takes a batch, and can be repeated after a lost reply.
-- Rows are found by primary key alone and checked afterwards, so that no plan can pick an
-- index on state and scan the backlog. Hence each OFFSET 0, and the updates by ctid.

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

CREATE OR REPLACE FUNCTION budget_left(j jobs) RETURNS budget LANGUAGE sql STABLE AS $$
    SELECT (j.max_steps - j.steps, j.max_tokens - j.input_tokens - j.output_tokens,
        j.max_seconds - j.active_seconds - date_part('epoch', now() - j.running_since),
        j.max_usd - coalesce(j.usd, 0))::budget
$$;

CREATE OR REPLACE FUNCTION claim_steps(
    _worker text, _token bigint, _wanted jsonb, _watch_seconds float8, _stake int
) RETURNS text LANGUAGE plpgsql {settings} AS $$
DECLARE
    w workers;
    claims text;
BEGIN
    SELECT * INTO w FROM workers WHERE id = _worker;
    IF NOT FOUND OR w.beat_at + w.lease < now() THEN
        RAISE EXCEPTION 'the worker has no lease' USING ERRCODE = 'KX001';
    END IF;
    WITH claimed AS (
        UPDATE steps s SET state = 'running', worker = _worker, token = _token, stake = _stake,
            version = j.version, watched_until = now() + make_interval(secs => _watch_seconds),
            started_at = CASE WHEN s.token = _token THEN s.started_at ELSE now() END
        FROM (
            SELECT DISTINCT (step ->> 0) COLLATE "C" AS job, (step -> 1)::int AS seq
            FROM jsonb_array_elements(_wanted) step ORDER BY 1, 2
        ) wanted, LATERAL (
            SELECT ctid FROM steps
            WHERE job_id = wanted.job AND seq = wanted.seq AND role || '' = ANY (w.roles) OFFSET 0
        ) seen, LATERAL (
            SELECT target, traceparent, ancestors[1] AS root, callers,
                w.versions[array_position(w.targets, target)] AS version,
                CASE WHEN ancestors IS NULL THEN budget_left(own)
                    ELSE (SELECT budget_left(root) FROM jobs root WHERE id = own.ancestors[1])
                END AS budget
            FROM jobs own WHERE id = wanted.job OFFSET 0
        ) j
        -- On the row itself: after waiting for a rival, older servers do not check the ctid again.
        WHERE s.ctid = seen.ctid AND j.version IS NOT NULL AND CASE
            WHEN s.state <> CASE WHEN _stake IS NULL THEN 'ready' ELSE 'suspect' END
                THEN s.state = 'running' AND s.token = _token
            WHEN s.version <> j.version THEN NOT is_for_others(s.version, j.version)
            ELSE true END
        RETURNING json_build_array(
            s.job_id, s.seq, _token, s.superstep, s.base, s.width, s.node, s.send, s.role,
            s.priority, s.failures, s.crashes, s.deferrals, s.answered, j.target, j.traceparent,
            (j.budget).steps, (j.budget).tokens, (j.budget).seconds,
            date_part('epoch', s.started_at - nullif(s.due_at, '-infinity')),
            s.noted, s.streamed, j.root, j.callers, (j.budget).usd, s.deferred_seconds) AS claim)
    SELECT coalesce(json_agg(claim), '[]') INTO claims FROM claimed;
    RETURN claims;
END $$;

-- What a worker's cache lacks. Apart from the claim, and read-only, so that a worker that is
-- paused half-way through a large reply holds no lock. A job that is no longer the caller's is
-- left out, as its snapshot may have moved past the step.
CREATE OR REPLACE FUNCTION read_logs(_wanted jsonb)
RETURNS TABLE (n int, request text, snapshot_seq int, snapshot bytea, entries json, writes bytea[])
LANGUAGE plpgsql STABLE {settings} AS $$
BEGIN
    RETURN QUERY SELECT wanted.n,
        CASE WHEN wanted.cached IS NULL THEN
            (SELECT j.request::text FROM jobs j WHERE id = wanted.job) END,
        kept.seq, kept.state, log.entries, log.writes
    FROM jsonb_to_recordset(_wanted)
        AS wanted(n int, job text, seqs int[], token bigint, base int, cached int)
    CROSS JOIN LATERAL (
        SELECT FROM steps WHERE job_id = wanted.job AND seq = ANY (wanted.seqs)
            AND token = wanted.token AND state <> 'done' LIMIT 1) held
    LEFT JOIN LATERAL (  -- folding a few writes is cheaper than decoding the whole state
        SELECT seq, state FROM snapshots WHERE job_id = wanted.job
            AND (wanted.cached IS NULL OR wanted.base > wanted.cached + 32)
            AND seq > coalesce(wanted.cached + 32, -1) OFFSET 0) kept ON true
    CROSS JOIN LATERAL (
        SELECT json_agg(json_build_array(s.superstep, s.node, s.send)) AS entries,
            array_agg(s.writes) AS writes
        FROM (
            SELECT * FROM steps s WHERE s.job_id = wanted.job AND s.writes IS NOT NULL
                AND s.seq > coalesce(kept.seq, wanted.cached, -1) AND s.seq <= wanted.base
            ORDER BY s.seq) s) log;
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

-- Commits those of the reports that are done and pass the fence, and returns them. `joined`: it was
-- the last of several parallel steps, and their join is inserted. The caller holds the jobs' locks.
CREATE OR REPLACE FUNCTION finish_steps(_reports step_report[], _writes bytea[], _states bytea[])
RETURNS TABLE (n int, joined boolean) LANGUAGE plpgsql {settings} AS $$
#variable_conflict use_column
DECLARE
    s record;
    r step_report;
BEGIN
    FOR s IN
        WITH finished AS (
            UPDATE steps SET state = 'done', writes = body, error = NULL, ended_at = now(),
                effect = coalesce(given.effect, steps.effect),
                tool = coalesce(given.tool, steps.tool),
                arguments = coalesce(given.arguments::json, steps.arguments)
            FROM (SELECT *, _writes[n + 1] AS body FROM unnest(_reports) WITH ORDINALITY) given, LATERAL (
                SELECT ctid, state, token FROM steps
                WHERE job_id = given.job AND seq = given.seq OFFSET 0) seen
            WHERE steps.ctid = seen.ctid AND given.outcome = 'done'
                AND (seen.state, seen.token) = ('running', given.token)  -- the fence
            RETURNING n, ordinality AS place, job_id, steps.seq, superstep, base, width, node, role,
                priority, version, noted, counted, input_tokens, output_tokens, events, successors,
                coalesce(jsonb_array_length(successors), 0) AS following,
                root IS NOT NULL OR new_jobs IS NOT NULL AS has_kin,
                model_calls IS NOT NULL AS has_calls),
        planned AS (
            INSERT INTO steps (job_id, seq, superstep, base, width, node, send, role, priority,
                version)
            SELECT job_id, seq + nth, superstep + (node <> '__join__')::int, seq, following,
                task ->> 0, (task ->> 1)::int, task ->> 2, priority, version
            FROM finished, jsonb_array_elements(successors) WITH ORDINALITY successor(task, nth)),
        recorded AS (
            INSERT INTO events (job_id, lines)
            SELECT job_id, events FROM finished WHERE events IS NOT NULL RETURNING job_id, id),
        queued AS (
            INSERT INTO outbox (kind, job_ids, refs, bytes)
            SELECT 'events', array_agg(job_id), array_agg(id),
                (SELECT sum(octet_length(events)) FROM finished)
            FROM recorded HAVING count(*) > 0),
        counted AS (
            UPDATE jobs SET steps = steps + total.counted,
                pending = CASE WHEN width = 1 THEN following ELSE pending - finished END,
                input_tokens = jobs.input_tokens + total.input_tokens,
                output_tokens = jobs.output_tokens + total.output_tokens
            FROM (
                SELECT job_id, max(n) AS last, max(width) AS width, max(following) AS following,
                    count(*) AS finished, count(*) FILTER (WHERE counted) AS counted,
                    sum(input_tokens::float8) AS input_tokens,
                    sum(output_tokens::float8) AS output_tokens
                FROM finished GROUP BY job_id
            ) total, LATERAL (SELECT ctid FROM jobs WHERE id = total.job_id OFFSET 0) seen
            WHERE jobs.ctid = seen.ctid
            RETURNING last, pending, open_waits > 0 OR error IS NOT NULL AS is_unsettled)
        SELECT n, place, job_id, seq, superstep, base, width, role, priority, noted, has_kin,
            has_calls,
            n = ANY (ARRAY(SELECT last FROM counted WHERE pending = 0)) AS is_last,
            n = ANY (ARRAY(SELECT last FROM counted WHERE is_unsettled)) AS is_unsettled
        FROM finished ORDER BY n
    LOOP
        n := s.n;
        joined := s.is_last AND s.width > 1;
        IF s.has_kin OR s.has_calls OR s.is_last THEN
            r := _reports[s.place];
            PERFORM tell_kin(r) WHERE s.has_kin;
            PERFORM charge_calls(r) WHERE s.has_calls;
        END IF;
        IF s.noted THEN
            DELETE FROM notes WHERE job_id = s.job_id AND seq = s.seq;
        END IF;
        IF joined THEN
            INSERT INTO steps (job_id, seq, superstep, base, width, node, version, role, priority)
            VALUES (s.job_id, s.base + s.width + 1, s.superstep + 1, s.base + s.width, 1,
                '__join__', (SELECT max(version) FROM steps WHERE job_id = s.job_id AND seq > s.base),
                s.role, s.priority);
            UPDATE jobs SET pending = 1 WHERE id = s.job_id;
        ELSIF s.is_last THEN
            PERFORM complete_job(s.job_id, r.output, _states[s.n + 1]);
        ELSIF _states[s.n + 1] IS NOT NULL THEN
            INSERT INTO snapshots VALUES (s.job_id, s.seq, _states[s.n + 1])
            ON CONFLICT (job_id) DO UPDATE SET seq = excluded.seq, state = excluded.state;
            r := _reports[s.place];
            PERFORM keep_thread_start(s.job_id, _states[s.n + 1], r.cuts) WHERE r.cuts IS NOT NULL;
        END IF;
        IF s.is_unsettled THEN
            PERFORM settle_job(s.job_id);
        END IF;
        RETURN NEXT;
    END LOOP;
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
        deferred_seconds = CASE WHEN r.outcome = 'defer'
            THEN coalesce(deferred_seconds, 0) + r.delay ELSE deferred_seconds END,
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
    reports step_report[] := ARRAY(
        SELECT given FROM jsonb_populate_recordset(NULL::step_report, _reports) given);
    finished int[] := '{}';
    r step_report;
    s steps;
BEGIN
    -- A root's lock stands for its whole family's, so those come first.
    PERFORM FROM (
        SELECT DISTINCT root IS NOT NULL AND id = job AS is_child, id COLLATE "C"
        FROM unnest(reports), unnest(ARRAY[root, job]) id WHERE id IS NOT NULL ORDER BY 1, 2
    ) wanted, LATERAL (SELECT FROM jobs WHERE jobs.id = wanted.id FOR NO KEY UPDATE) locked;
    FOR n, joined IN SELECT * FROM finish_steps(reports, _writes, _states) LOOP
        finished := finished || n;
        RETURN NEXT;
    END LOOP;
    IF cardinality(finished) = cardinality(reports) THEN
        RETURN;
    END IF;
    FOR r IN SELECT * FROM unnest(reports) given WHERE given.n <> ALL (finished) LOOP
        SELECT * INTO s FROM steps WHERE job_id = r.job AND seq = r.seq FOR UPDATE;
        CONTINUE WHEN s.token IS DISTINCT FROM r.token;  -- the fence
        n := r.n;
        joined := false;
        IF s.state = 'done' THEN
            joined := s.width > 1 AND EXISTS (
                SELECT FROM steps WHERE job_id = s.job_id AND seq = s.base + s.width + 1);
        ELSIF s.state <> 'running' AND (s.state <> 'unknown' OR r.outcome <> 'done') THEN
            UPDATE steps SET token = NULL WHERE job_id = s.job_id AND seq = s.seq AND NOT r.alive;
            CONTINUE;
        ELSIF r.outcome = 'done' THEN
            IF s.state = 'unknown' THEN  -- its late result settles the wait
                UPDATE steps SET state = 'running' WHERE job_id = s.job_id AND seq = s.seq;
                UPDATE waits SET closed_at = now()
                WHERE job_id = s.job_id AND seq = s.seq AND closed_at IS NULL;
                UPDATE jobs SET open_waits = open_waits - 1 WHERE id = s.job_id;
                PERFORM settle_job(s.job_id);
            END IF;
            SELECT late.joined INTO STRICT joined FROM finish_steps(ARRAY[r], _writes, _states) late;
        ELSE
            PERFORM add_events(r.job, r.events) WHERE r.events IS NOT NULL;
            PERFORM tell_kin(r);
            PERFORM charge_calls(r) WHERE r.model_calls IS NOT NULL;
            DELETE FROM notes WHERE job_id = s.job_id AND seq = s.seq AND r.afresh;
            PERFORM suspend_step(s, r);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
