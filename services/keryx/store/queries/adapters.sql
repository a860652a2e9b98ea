-- name: live_adapters
(SELECT DISTINCT ON (route) id, route, base, name, path, state FROM {schema}.adapters
    WHERE state = 'promoted' ORDER BY route, id DESC)
UNION ALL
SELECT id, route, base, name, path, state FROM {schema}.adapters
JOIN {schema}.adapter_pipelines USING (route, holder)
WHERE state = 'trial' AND leased_until > now();

-- name: adapter_history
SELECT id, route, base, name, path, state, reason, report, created_at, decided_at
FROM {schema}.adapters WHERE %(route)s::text IS NULL OR route = %(route)s
ORDER BY id DESC LIMIT %(most)s;

-- name: spent_adapters
SELECT name FROM {schema}.adapters WHERE route = %(route)s
EXCEPT (
    SELECT name FROM {schema}.adapters WHERE route = %(route)s AND state = 'promoted'
    ORDER BY id DESC LIMIT 2)
EXCEPT SELECT name FROM {schema}.adapters WHERE route = %(route)s AND state = 'trial';

-- name: lease_pipeline
WITH leased AS (
    INSERT INTO {schema}.adapter_pipelines AS p (route, holder, leased_until)
    VALUES (%(route)s, %(holder)s, now() + make_interval(secs => %(seconds)s))
    ON CONFLICT (route) DO UPDATE SET holder = excluded.holder, leased_until = excluded.leased_until
    WHERE p.holder = excluded.holder OR p.leased_until <= now()
    RETURNING route),
abandoned AS (
    UPDATE {schema}.adapters
    SET state = 'abandoned', reason = 'Its pipeline did not finish.', decided_at = now()
    WHERE route IN (SELECT route FROM leased) AND state = 'trial' AND holder <> %(holder)s)
SELECT EXISTS (SELECT FROM leased);

-- name: renew_pipeline
UPDATE {schema}.adapter_pipelines SET leased_until = now() + make_interval(secs => %(seconds)s)
WHERE route = %(route)s AND holder = %(holder)s;

-- name: read_rows_seen
SELECT rows_seen FROM {schema}.adapter_pipelines WHERE route = %(route)s;

-- name: keep_rows_seen
UPDATE {schema}.adapter_pipelines SET rows_seen = %(rows)b WHERE route = %(route)s;

-- name: begin_trial
INSERT INTO {schema}.adapters (route, base, name, path, holder)
SELECT route, %(base)s, %(name)s, %(path)s, holder FROM {schema}.adapter_pipelines
WHERE route = %(route)s AND holder = %(holder)s
RETURNING id, route, base, name, path, state;

-- name: end_trial
UPDATE {schema}.adapters a
SET state = %(state)s, reason = %(reason)s, report = %(report)s::json, decided_at = now()
WHERE id = %(id)s AND (state = %(state)s OR state = 'trial' AND (
    %(state)s <> 'promoted' OR %(replaces)s::bigint IS NOT DISTINCT FROM (
        SELECT max(id) FROM {schema}.adapters WHERE route = a.route AND state = 'promoted')))
RETURNING true;

-- name: roll_back_adapter
UPDATE {schema}.adapters SET state = 'rolled_back', decided_at = now()
WHERE id = %(id)s AND state = 'promoted';
