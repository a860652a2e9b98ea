-- name: describe_session
SELECT current_user::text AS role, current_database()::text AS database,
    current_setting('server_encoding') AS encoding,
    current_setting('transaction_read_only')::boolean AS is_read_only;

-- name: find_missing_privileges
WITH own AS (SELECT oid, nspname FROM pg_namespace WHERE nspname = %(schema)s::text)
SELECT 'USAGE', 'schema', nspname::text FROM own WHERE NOT has_schema_privilege(oid, 'USAGE')
UNION ALL
SELECT privilege, 'table', relname::text
FROM pg_class c JOIN own ON own.oid = relnamespace, unnest(%(on_tables)s::text[]) privilege
WHERE relkind = 'r' AND (relname <> 'migrations' OR privilege = 'SELECT')
    AND NOT has_table_privilege(c.oid, privilege)
UNION ALL
SELECT 'EXECUTE', 'function', proname::text FROM pg_proc p JOIN own ON own.oid = pronamespace
WHERE NOT has_function_privilege(p.oid, 'EXECUTE')
ORDER BY 2, 1, 3;

-- name: count_jobs_by_target
-- Scoring may be left queued, as `keryx run` leaves it.
SELECT target, count(*) FROM {schema}.jobs
WHERE status = 'queued' AND target NOT LIKE 'score:%%' OR status = 'running'
GROUP BY target ORDER BY target;

-- name: count_steps_by_target
SELECT j.target, s.role, count(*) FROM {schema}.steps s JOIN {schema}.jobs j ON j.id = s.job_id
WHERE s.state = 'ready' OR s.state = 'suspect' GROUP BY 1, 2 ORDER BY 1, 2;

-- name: count_steps_left_to_others
SELECT v.target, s.role, count(*) FROM {schema}.steps s JOIN {schema}.versions v ON v.id = s.version
WHERE s.state = 'ready' AND (
    SELECT bool_and(own.version <> v.id AND {schema}.is_for_others(v.id, own.version))
    FROM {schema}.workers w, unnest(w.targets, w.versions) AS own(target, version)
    WHERE own.target = v.target AND s.role = ANY (w.roles) AND w.beat_at + w.lease > now())
GROUP BY 1, 2 ORDER BY 1, 2;
