-- The keeper's duties. Any number of keepers may run them at once.

CREATE OR REPLACE FUNCTION fire_timers(_most int) RETURNS SETOF announcement
LANGUAGE sql {settings} AS $$
    UPDATE steps s SET state = 'ready', due_at = now()
    FROM (SELECT job_id, seq FROM steps WHERE state = 'scheduled' AND due_at <= now()
        ORDER BY due_at LIMIT _most FOR UPDATE SKIP LOCKED) due
    WHERE (s.job_id, s.seq) = (due.job_id, due.seq)
    RETURNING s.job_id::text, s.seq, s.role::text, s.priority::int,
        (SELECT traceparent FROM jobs WHERE id = s.job_id)
$$;

-- After an outage or a suspend every heartbeat is stale, so a keeper first gives the others
-- one whole lease in which it could reach the database itself.
CREATE OR REPLACE FUNCTION may_judge(_keeper text, _lease interval) RETURNS boolean
LANGUAGE sql STABLE {settings} AS $$
    SELECT EXISTS (SELECT FROM workers WHERE id = _keeper AND beat_at + lease / 2 > now()
        AND contact_since + greatest(lease, _lease) <= now())
$$;

-- A bitmap scan never marks index entries as dead, so it would visit every step since the last vacuum.
CREATE OR REPLACE FUNCTION rescue_steps(_keeper text, _most int)
RETURNS TABLE (job_id text, seq int, role text, priority int, traceparent text,
    node text, worker text, state text, started float8)
LANGUAGE plpgsql {settings} SET enable_bitmapscan = off AS $$
#variable_conflict use_column
DECLARE
    orphan record;
    s steps;
    failing boolean;
    died boolean;
BEGIN
    FOR orphan IN SELECT held.job_id, held.seq, held.token, w.beat_at
        FROM (SELECT DISTINCT worker FROM steps WHERE state IN ('running', 'unknown')) owner
        LEFT JOIN workers w ON w.id = owner.worker
        JOIN steps held ON held.worker = owner.worker AND held.state = 'running'
        WHERE coalesce(w.beat_at + w.lease < now(), true) AND may_judge(_keeper, w.lease)
        LIMIT _most
    LOOP
        SELECT j.traceparent, j.error IS NOT NULL INTO traceparent, failing
        FROM jobs j WHERE id = orphan.job_id FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        SELECT * INTO s FROM steps WHERE job_id = orphan.job_id AND seq = orphan.seq
        FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND OR s.state <> 'running' OR s.token <> orphan.token;

        PERFORM add_error_event(s, 'worker_lost',
            format('Worker %s stopped answering while it ran this step.', s.worker));
        -- A pause is not the step's doing, unless it keeps happening, as when it holds the GIL.
        died := NOT attempt_may_be_alive(s) OR s.crashes >= 8;
        UPDATE steps SET crashes = crashes + 1, deaths = deaths + died::int, due_at = '-infinity',
            token = CASE WHEN effect = 'unknown' THEN token END,
            blame = blame + CASE WHEN died AND watched_until > orphan.beat_at THEN stake ELSE 0 END,
            state = CASE WHEN failing THEN 'cancelled'
                WHEN deaths + died::int >= 2 THEN 'suspect' ELSE 'ready' END,
            ended_at = CASE WHEN failing THEN now() END
        WHERE job_id = s.job_id AND seq = s.seq RETURNING * INTO s;
        IF failing THEN
            NULL;
        ELSIF s.effect = 'unknown' THEN
            PERFORM open_unknown_wait(s, s.token);
        ELSIF s.blame >= 3 THEN  -- worker/quarantine.py sets the stakes
            PERFORM fail_step(s, 'crash_loop', format(
                'Step %s (%s) lost its worker %s times, also when it was set apart. Find what '
                'ends the process, such as running out of memory, then retry the job.',
                s.seq, s.node, s.crashes));
        END IF;
        PERFORM settle_job(s.job_id);
        SELECT x.job_id, x.seq, x.role, x.priority, x.node, x.worker, x.state,
            extract(epoch FROM x.started_at)
        INTO job_id, seq, role, priority, node, worker, state, started
        FROM steps x WHERE x.job_id = s.job_id AND x.seq = s.seq;
        RETURN NEXT;
    END LOOP;
END $$;

-- An offer is withdrawn while its entry role has live workers and no live worker offers it.
CREATE OR REPLACE FUNCTION review_offers(_keeper text) RETURNS void LANGUAGE sql {settings} AS $$
    WITH live AS (SELECT roles, targets FROM workers WHERE beat_at + lease > now()),
    review AS (
        SELECT target, withdrawn_at IS NOT NULL AS was_gone,
            EXISTS (SELECT FROM live WHERE o.entry_role = ANY (live.roles))
                AND NOT EXISTS (SELECT FROM live WHERE o.target = ANY (live.targets)) AS is_gone
        FROM offers o)
    UPDATE offers SET withdrawn_at = CASE WHEN is_gone THEN now() END FROM review
    WHERE offers.target = review.target AND is_gone <> was_gone
        AND (was_gone OR may_judge(_keeper, NULL));

    DELETE FROM workers w WHERE beat_at < now() - interval '1 hour' AND may_judge(_keeper, w.lease)
        AND NOT EXISTS (SELECT FROM steps WHERE worker = w.id AND state IN ('running', 'unknown'));
$$;

-- A deploy can take a role away. Any worker of the app can then run the node, or say that it is gone.
CREATE OR REPLACE FUNCTION adopt_stranded_steps(_keeper text, _most int) RETURNS void
LANGUAGE plpgsql {settings} AS $$
DECLARE
    wanted text := '';
BEGIN
    LOOP  -- over the distinct roles of ready steps, without reading the backlog
        SELECT min(role) INTO wanted FROM steps WHERE state = 'ready' AND role > wanted;
        EXIT WHEN wanted IS NULL OR NOT may_judge(_keeper, NULL);
        CONTINUE WHEN EXISTS (SELECT FROM offers WHERE wanted = ANY (roles))
            OR EXISTS (SELECT FROM workers WHERE wanted = ANY (roles) AND beat_at + lease > now());
        UPDATE steps s SET role = o.entry_role
        FROM (SELECT job_id, seq FROM steps WHERE state = 'ready' AND role = wanted
            LIMIT _most FOR UPDATE SKIP LOCKED) stranded
        JOIN jobs j ON j.id = stranded.job_id JOIN offers o USING (target)
        WHERE (s.job_id, s.seq) = (stranded.job_id, stranded.seq);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION letter_json(d dead_letters, _most_bytes int) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'schema_version', '1.0', 'event_id', d.event_id, 'letter_id', d.id, 'kind', d.kind,
        'id', d.job_id, 'reason', d.reason, 'source', d.source,
        'payload_base64', replace(encode(substr(d.payload, 1, _most_bytes), 'base64'), e'\n', ''),
        'payload_truncated', coalesce(length(d.payload) > _most_bytes, false),
        'timestamp', d.created_at, 'redriven_at', d.redriven_at)
$$;

-- The claim is small, and read_outbox takes no lock, for the sake of a keeper that is paused.
CREATE OR REPLACE FUNCTION claim_outbox(_kind text, _seconds float8, _most int)
RETURNS SETOF bigint LANGUAGE sql {settings} AS $$
    UPDATE outbox SET due_at = now() + make_interval(secs => _seconds), tries = tries + 1
    WHERE id = ANY (ARRAY(SELECT id FROM (
        SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before FROM (
            SELECT id, bytes FROM outbox WHERE kind = _kind AND due_at <= now()
            ORDER BY due_at, id LIMIT _most FOR UPDATE SKIP LOCKED) locked) counted
        WHERE bytes_before < 8 * 2 ^ 20))
    RETURNING id
$$;

CREATE OR REPLACE FUNCTION read_outbox(_ids bigint[], _payload_bytes int)
RETURNS TABLE (id bigint, job_id text, body text, trace json, tries int)
LANGUAGE sql STABLE {settings} AS $$
    SELECT o.id, coalesce(o.job_id, event.job), CASE
        WHEN o.kind = 'events' THEN
            (SELECT lines FROM events e WHERE (e.job_id, e.id) = (event.job, event.ref))
        WHEN o.kind = 'letter' THEN (
            SELECT letter_json(ROW(d.*)::dead_letters, _payload_bytes)::text
            FROM (TABLE dead_letters UNION ALL TABLE low_scores) d WHERE d.id = o.ref)
        WHEN o.body IS NULL THEN (SELECT result_of(j)::text FROM jobs j WHERE j.id = o.job_id)
        ELSE o.body::text END, o.trace, o.tries
    FROM (SELECT * FROM outbox WHERE id = ANY (_ids) ORDER BY id) o
    LEFT JOIN LATERAL unnest(o.job_ids, o.refs) event(job, ref) ON true
$$;
