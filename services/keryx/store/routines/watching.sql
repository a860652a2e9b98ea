-- What autoscalers and dashboards read. Only partial indexes are scanned, so history costs nothing.

-- Public: the steps that a role's workers could be running now, or are.
CREATE OR REPLACE FUNCTION demand(_role text) RETURNS bigint LANGUAGE sql STABLE {settings} AS $$
    SELECT count(*) FROM steps
    WHERE role = _role AND (state = 'ready' OR state = 'suspect' OR state = 'running')
$$;

-- Each gauge is also given as 0 for every label that it could have.
CREATE OR REPLACE FUNCTION census() RETURNS TABLE (gauge text, labels text[], value float8)
LANGUAGE sql STABLE {settings} AS $$
    WITH known_roles AS (SELECT DISTINCT unnest(roles) COLLATE "C" AS role FROM offers),
    live_steps AS (
        SELECT role, replace(state, 'suspect', 'ready') AS state, count(*) AS n,
            -- A rescued step goes to the front of the queue, with no time of its own.
            now() - min(coalesce(nullif(due_at, '-infinity'), started_at)) AS age
        FROM steps
        WHERE state = 'ready' OR state = 'suspect' OR state = 'running' OR state = 'scheduled'
        GROUP BY 1, 2
        UNION ALL
        SELECT role, unnest('{ready,running,scheduled}'::text[]), 0, '0' FROM known_roles),
    live_jobs AS (
        SELECT coalesce(o.target, 'unknown') AS target, status, n FROM (
            SELECT target, status, count(*) AS n FROM jobs
            WHERE status = 'queued' OR status = 'running' GROUP BY 1, 2) j
        LEFT JOIN offers o USING (target)
        UNION ALL
        SELECT target, unnest('{queued,running}'::text[]), 0 FROM offers),
    open AS (
        SELECT reason, count(*) AS n, now() - min(opened_at) AS age FROM waits
        WHERE closed_at IS NULL GROUP BY 1
        UNION ALL
        SELECT unnest('{interrupt,approval,outcome_unknown,guard}'::text[]), 0, '0'),
    unsent AS (
        SELECT kind, CASE WHEN tries > 1 THEN 'retried' ELSE 'new' END AS state, count(*) AS n
        FROM outbox GROUP BY 1, 2
        UNION ALL
        SELECT *, 0 FROM unnest('{result,events,letter,webhook}'::text[]) kind,
            unnest('{new,retried}'::text[]) state),
    staff AS (
        SELECT unnest(roles) COLLATE "C" AS role, 1 AS n FROM workers WHERE beat_at + lease > now()
        UNION ALL
        SELECT role, 0 FROM known_roles)
    SELECT 'steps', ARRAY[role, state], sum(n)::float8 FROM live_steps GROUP BY role, state
    UNION ALL
    SELECT 'oldest_ready_step_seconds', ARRAY[role], extract(epoch FROM max(age)) FROM live_steps
    WHERE state = 'ready' GROUP BY role
    UNION ALL
    SELECT 'jobs', ARRAY[target, status], sum(n) FROM live_jobs GROUP BY target, status
    UNION ALL
    SELECT 'open_waits', ARRAY[reason], sum(n) FROM open GROUP BY reason
    UNION ALL
    SELECT 'oldest_wait_seconds', ARRAY[reason], extract(epoch FROM max(age)) FROM open
    GROUP BY reason
    UNION ALL
    SELECT 'outbox', ARRAY[kind, state], sum(n) FROM unsent GROUP BY kind, state
    UNION ALL
    SELECT 'workers', ARRAY[role], sum(n) FROM staff GROUP BY role
$$;
