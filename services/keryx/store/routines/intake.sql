-- How messages become jobs, and jobs get their first step.

-- Returns, for each job in turn, accepted, repeat or conflict.
CREATE OR REPLACE FUNCTION accept_jobs(_jobs jsonb, _parent text) RETURNS SETOF text
LANGUAGE plpgsql {settings} AS $$
DECLARE
    new record;
    known text;
    last_sequence int;
BEGIN
    FOR new IN SELECT * FROM jsonb_to_recordset(_jobs) AS r(
        id text, digest text, target text, thread text, priority smallint, request text,
        metadata text, traceparent text, parent_span text, max_steps bigint, max_tokens bigint,
        max_seconds float8, wait_seconds float8, source text, if_busy text, streams boolean,
        max_usd float8, rerun_of text)
    LOOP
        known := NULL;
        last_sequence := NULL;
        INSERT INTO job_ids VALUES (new.id, new.digest) ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            SELECT coalesce(digest, '') INTO known FROM job_ids WHERE id = new.id FOR UPDATE;
            IF known = new.digest THEN
                RETURN NEXT 'repeat';
                CONTINUE;
            ELSIF known <> '' THEN
                IF new.source IS NOT NULL THEN
                    PERFORM add_letter('rejected_message', new.id, failure('id_conflict', format(
                        'The id %s was already used, with other content. Send this job under '
                        'a new id.', new.id)), convert_to(new.request, 'UTF8'), new.source);
                END IF;
                RETURN NEXT 'conflict';
                CONTINUE;
            END IF;
            -- Held for it: by a cancel that overtook it, or by the redrive of a rejected message.
            UPDATE job_ids SET digest = new.digest WHERE id = new.id;
            DELETE FROM jobs WHERE id = new.id RETURNING sequence INTO last_sequence;
        END IF;
        INSERT INTO jobs (id, target, thread, parent_id, priority, status, request, metadata,
            traceparent, parent_span, max_steps, max_tokens, max_seconds, wait_seconds, sequence,
            chunks, max_usd, rerun_of)
        VALUES (new.id, new.target, new.thread, _parent, new.priority, 'queued', new.request::json,
            new.metadata::json, new.traceparent, new.parent_span, new.max_steps, new.max_tokens,
            new.max_seconds, new.wait_seconds, coalesce(last_sequence, 0),
            CASE WHEN new.streams THEN 0 END, new.max_usd, new.rerun_of);
        IF known = '' AND EXISTS (SELECT FROM decisions WHERE job_id = new.id) THEN
            PERFORM conclude(new.id, 'cancelled');
        ELSIF new.thread IS NOT NULL THEN
            PERFORM enter_thread(new.id, new.target, new.thread, new.if_busy);
        END IF;
        RETURN NEXT 'accepted';
    END LOOP;
END $$;

-- With _metadata, the message was meant as a job: under a new id, its sender gets a failed result.
CREATE OR REPLACE FUNCTION reject_message(
    _job text, _reason json, _payload bytea, _source text,
    _metadata json, _traceparent text, _parent_span text
) RETURNS void LANGUAGE plpgsql {settings} AS $$
BEGIN
    IF NOT add_letter('rejected_message', _job, _reason, _payload, _source)
        OR _job IS NULL OR _metadata IS NULL THEN
        RETURN;
    END IF;
    INSERT INTO job_ids VALUES (_job, 'rejected')
    ON CONFLICT (id) DO UPDATE SET digest = 'rejected' WHERE job_ids.digest IS NULL;
    IF FOUND THEN
        INSERT INTO jobs (id, target, status, metadata, traceparent, parent_span, error)
        VALUES (_job, '', 'failed', _metadata, _traceparent, _parent_span, _reason)
        ON CONFLICT (id) DO UPDATE SET error = excluded.error;
        PERFORM conclude(_job, 'failed');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION start_job(_job text, _role text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH started AS (
        UPDATE jobs SET status = 'running', running_since = now(), pending = 1
        WHERE id = _job RETURNING priority)
    INSERT INTO steps (job_id, seq, superstep, base, width, node, role, priority)
    SELECT _job, 0, 0, -1, 1, '__start__', _role, priority FROM started;
END $$;

-- Starts queued jobs, by priority and then by arrival, while their agent or graph has places.
-- High has a tenth more places of its own, and low never takes the last tenth.
CREATE OR REPLACE FUNCTION admit_jobs(_max_active int, _most int)
RETURNS SETOF announcement LANGUAGE plpgsql {settings} AS $$
DECLARE
    o offers;
    j record;
    places int;
    active int;
    active_high int;
    room int;
    admitted int;
BEGIN
    FOR o IN SELECT * FROM offers
        WHERE withdrawn_at IS NULL
            AND EXISTS (SELECT FROM jobs WHERE status = 'queued' AND target = offers.target)
        ORDER BY target FOR NO KEY UPDATE
    LOOP
        places := coalesce(o.max_active, _max_active);
        SELECT count(*), count(*) FILTER (WHERE priority = 0) INTO active, active_high
        FROM jobs WHERE status = 'running' AND target = o.target;
        FOR lane IN 0..2 LOOP
            room := CASE lane
                WHEN 0 THEN greatest(places - active, ceil(places / 10.0) - active_high)
                WHEN 1 THEN places - active
                ELSE places - places / 10 - active END;
            CONTINUE WHEN room <= 0;
            admitted := 0;
            FOR j IN SELECT id, traceparent FROM jobs q
                WHERE status = 'queued' AND target = o.target AND priority = lane
                    AND (NOT is_follow_up OR parent_id NOT IN (  -- its subject's result goes first
                        SELECT job_id FROM outbox WHERE kind = 'result'))
                    AND (thread IS NULL OR NOT EXISTS (
                        SELECT FROM jobs older
                        WHERE (older.target, older.thread) = (q.target, q.thread)
                            AND older.arrival <> q.arrival AND older.ended_at IS NULL
                            AND (older.arrival < q.arrival OR older.status <> 'queued')))
                ORDER BY arrival LIMIT least(room, _most) FOR NO KEY UPDATE SKIP LOCKED
            LOOP
                PERFORM start_job(j.id, o.entry_role);
                admitted := admitted + 1;
                -- The other pools cannot claim an urgent job's start, but it tells them to make way.
                RETURN QUERY SELECT j.id::text, 0, role, lane, j.traceparent
                FROM unnest(o.roles) role WHERE role = o.entry_role OR lane = 0;
            END LOOP;
            EXIT WHEN admitted = _most;  -- this lane may have more, and goes first next time too
            active := active + admitted;
        END LOOP;
    END LOOP;
END $$;

-- Fails jobs whose agent or graph no worker has offered for the whole grace period.
CREATE OR REPLACE FUNCTION fail_unknown_jobs(_grace float8, _most int) RETURNS int
LANGUAGE plpgsql {settings} AS $$
DECLARE
    cutoff timestamptz := now() - make_interval(secs => _grace);
    wanted text := '';
    kind text;
    job text;
    failed int := 0;
BEGIN
    -- Until some worker has said what it has, no name can be called unknown.
    IF NOT EXISTS (SELECT FROM offers WHERE offered_at <= cutoff) THEN
        RETURN 0;
    END IF;
    LOOP  -- over the distinct targets of live jobs, without reading the backlog
        wanted := least(
            (SELECT min(target) FROM jobs WHERE status = 'queued' AND target > wanted),
            (SELECT min(target) FROM jobs WHERE status = 'running' AND target > wanted)
        );
        EXIT WHEN wanted IS NULL;
        CONTINUE WHEN EXISTS (
            SELECT FROM offers WHERE target = wanted AND coalesce(withdrawn_at > cutoff, true));
        kind := split_part(wanted, ':', 1);
        FOR job IN SELECT id FROM jobs
            WHERE target = wanted AND (status = 'queued' OR status = 'running')
                AND started_at <= cutoff AND error IS NULL
                AND NOT EXISTS (SELECT FROM steps WHERE job_id = jobs.id AND state = 'running')
            LIMIT _most FOR NO KEY UPDATE SKIP LOCKED
        LOOP
            PERFORM fail_job(job, failure('unknown_' || kind, format(
                'Unknown %s %L: no worker offers it. Workers offer: %s. Correct the name, or '
                'deploy it and retry the job.', kind, substr(wanted, length(kind) + 2),
                (SELECT coalesce(string_agg(replace(target, ':', ' '), ', ' ORDER BY target), '-')
                    FROM offers WHERE withdrawn_at IS NULL AND follows IS NULL))));
            failed := failed + 1;
        END LOOP;
    END LOOP;
    RETURN failed;
END $$;
