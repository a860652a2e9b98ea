-- name: find_digests
SELECT id, digest FROM {schema}.job_ids WHERE id = ANY (%(ids)s) AND digest IS NOT NULL;

-- name: read_results
SELECT i.id, j.id IS NULL, CASE WHEN j.id IS NOT NULL THEN {schema}.result_of(j) END
FROM {schema}.job_ids i LEFT JOIN {schema}.jobs j USING (id)
WHERE i.id = ANY (%(ids)s) AND i.digest IS NOT NULL;

-- name: list_jobs
SELECT id, target, status, priority, thread, steps, input_tokens, output_tokens, error,
    round(coalesce(usd, 0)::numeric, 9)::float8 AS usd, parent_id AS parent, created_at, ended_at
FROM {schema}.jobs
WHERE (%(id)s::text IS NULL AND NOT is_follow_up OR id = %(id)s)
    AND (%(status)s::text IS NULL OR status = %(status)s)
ORDER BY arrival DESC LIMIT %(most)s;

-- name: read_request
SELECT request FROM {schema}.jobs WHERE id = %(job)s;

-- name: read_steps
SELECT seq AS index, superstep, node, role, state, worker, 1 + failures + crashes AS attempt, error,
    CASE WHEN state = 'scheduled' THEN due_at END AS due_at, started_at, ended_at
FROM {schema}.steps WHERE job_id = %(job)s ORDER BY seq;

-- name: read_open_waits
SELECT {schema}.wait_json(w) FROM {schema}.waits w
WHERE job_id = ANY ({schema}.family_of(%(job)s)) AND closed_at IS NULL ORDER BY job_id, seq;

-- name: read_decisions
SELECT d.type, d.wait_id, w.reason, w.answer AS value, d.decided_by AS by, d.note, d.decided_at
FROM {schema}.decisions d LEFT JOIN {schema}.waits w ON w.id = d.wait_id
WHERE d.job_id = ANY ({schema}.family_of(%(job)s)) ORDER BY d.id;

-- name: read_events
SELECT id, lines FROM {schema}.events WHERE job_id = %(job)s AND id > %(after)s
ORDER BY id LIMIT %(most)s;

-- name: read_children
SELECT id FROM {schema}.jobs WHERE parent_id = %(job)s AND target NOT LIKE 'score:%%'
ORDER BY arrival;

-- name: count_chunks
SELECT chunks FROM {schema}.jobs WHERE id = %(job)s;

-- name: read_chunks
SELECT last, lines FROM {schema}.chunks WHERE job_id = %(job)s AND last > %(after)s
ORDER BY last LIMIT %(most)s;

-- name: read_thread
SELECT state, seed FROM {schema}.threads WHERE (target, name) = (%(target)s, %(thread)s);

-- name: list_letters
SELECT {schema}.letter_json(ROW(d.*)::{schema}.dead_letters, %(payload_bytes)s) FROM (
    SELECT * FROM (TABLE {schema}.dead_letters UNION ALL TABLE {schema}.low_scores) letters
    WHERE (%(id)s::bigint IS NULL OR id = %(id)s) AND (%(with_redriven)s OR redriven_at IS NULL)
        AND (id = %(id)s OR coalesce(kind = %(kind)s, kind <> 'low_score'))
    ORDER BY id DESC LIMIT %(most)s) d;

-- name: list_offers
SELECT target, entry_role, roles, max_active FROM {schema}.offers
WHERE withdrawn_at IS NULL ORDER BY target;

-- name: list_workers
SELECT id, roles, targets, beat_at + lease > now() AS alive, claims_from_kafka,
    claims_from_postgres
FROM {schema}.workers ORDER BY id;

-- name: count_backlog
SELECT role, count(*) FROM {schema}.steps
WHERE state = 'ready' OR state = 'suspect' OR state = 'running' GROUP BY role
UNION ALL
SELECT 'keeper', (SELECT count(*) FROM {schema}.outbox)
    + (SELECT count(*) FROM {schema}.jobs WHERE status = 'queued' AND target NOT LIKE 'score:%%')
    + (SELECT count(*) FROM {schema}.steps WHERE state = 'scheduled' AND due_at <= now());

-- name: count_unpublished
SELECT count(*) FROM {schema}.outbox
WHERE %(job)s = ANY (job_ids || job_id) AND kind <> 'webhook';

-- name: census
SELECT * FROM {schema}.census();
