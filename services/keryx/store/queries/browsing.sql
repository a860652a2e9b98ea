-- What the API lists and looks into. A request is read with each \u0000 made a space, as Postgres
-- cannot look inside JSON that holds one. Its `context` is neither searched nor selected.

-- name: read_arrivals
SELECT min(arrival), max(arrival) FROM {schema}.jobs;

-- name: page_jobs
WITH page AS MATERIALIZED (
    SELECT * FROM {schema}.jobs
    WHERE CASE WHEN %(id)s::text IS NULL THEN arrival < %(before)s AND arrival >= %(floor)s
            AND NOT is_follow_up ELSE id = %(id)s END
        AND (%(status)s::text IS NULL OR status = %(status)s)
        AND (%(target)s::text IS NULL OR target = %(target)s)
        AND (%(thread)s::text IS NULL OR thread = %(thread)s)
        AND CASE
            WHEN %(patterns)s::text[] IS NULL THEN true
            WHEN id ILIKE ANY (%(patterns)s) OR thread ILIKE ANY (%(patterns)s) THEN true
            WHEN pg_column_size(request) > %(most_bytes)s THEN false
            -- Parsing is the dear part, so only a request that has the words somewhere is parsed.
            WHEN request::text ILIKE ANY (%(patterns)s) THEN EXISTS (
                SELECT FROM json_each(replace(request::text, '\u0000', '\u0020')::json)
                WHERE key IN ('objective', 'input', 'metadata')
                    AND value::text ILIKE ANY (%(patterns)s))
            ELSE false END
    ORDER BY arrival DESC LIMIT %(most)s)
SELECT id, arrival, target, status, priority, thread, steps, input_tokens, output_tokens, error,
    round(coalesce(usd, 0)::numeric, 9)::float8 AS usd, parent_id AS parent, created_at, ended_at,
    asked.objective, asked.input, (SELECT overall FROM {schema}.scores WHERE job_id = id) AS score
FROM page LEFT JOIN LATERAL (
    SELECT * FROM json_to_record(CASE WHEN pg_column_size(request) <= %(most_bytes)s
        THEN replace(request::text, '\u0000', '\u0020')::json END) AS (objective text, input json)
) asked ON true
ORDER BY arrival DESC;

-- name: read_surroundings
SELECT j.metadata, substr(j.traceparent, 4, 32) AS trace_id, (
    SELECT drawing FROM {schema}.versions WHERE target = j.target
    ORDER BY id = (SELECT max(version) FROM {schema}.steps WHERE job_id = j.id) DESC NULLS LAST,
        id DESC LIMIT 1) AS drawing
FROM {schema}.jobs j WHERE id = %(job)s;

-- name: read_place
SELECT id, target, status, error, thread, extract(epoch FROM now() - started_at)::float8 AS age,
    CASE WHEN status = 'queued' THEN (
        SELECT id FROM {schema}.jobs older
        WHERE (older.target, older.thread) = (j.target, j.thread) AND older.ended_at IS NULL
            AND older.id <> j.id AND (older.arrival < j.arrival OR older.status <> 'queued')
        ORDER BY arrival LIMIT 1) END AS blocker,
    CASE WHEN status = 'queued' THEN (
        SELECT count(*) FROM {schema}.jobs WHERE status = 'running' AND target = j.target)
        ELSE 0 END AS running,
    CASE WHEN status = 'queued' THEN (
        SELECT count(*) FROM {schema}.jobs WHERE status = 'queued' AND target = j.target
            AND (priority, arrival) < (j.priority, j.arrival)) ELSE 0 END AS ahead
FROM {schema}.jobs j WHERE id = %(job)s;

-- name: read_open_steps
WITH oldest AS (
    SELECT DISTINCT ON (state, role) *, count(*) OVER (PARTITION BY state, role) AS alike
    FROM {schema}.steps WHERE job_id = %(job)s AND state NOT IN ('done', 'failed', 'cancelled')
    ORDER BY state, role, due_at, seq)
SELECT seq AS index, node, role, state, worker, error, alike, due_at > now() AS is_early,
    nullif(due_at, '-infinity') AS due_at,
    coalesce(abs(extract(epoch FROM now() - CASE WHEN state = 'running' THEN started_at
        ELSE nullif(due_at, '-infinity') END)), 0)::float8 AS seconds,
    (SELECT id FROM {schema}.jobs WHERE parent_id = s.job_id AND parent_seq = s.seq) AS child,
    CASE WHEN state = 'scheduled' THEN (
        SELECT lines FROM {schema}.events
        WHERE job_id = s.job_id AND strpos(left(lines, 1000), '"step_id":"step-' || s.seq || '"') > 0
        ORDER BY id DESC LIMIT 1) END AS last_attempt,
    coalesce(state = 'ready' AND (
        SELECT bool_and(own.version <> v.id AND {schema}.is_for_others(v.id, own.version))
        FROM {schema}.versions v, {schema}.workers w,
            unnest(w.targets, w.versions) AS own(target, version)
        WHERE v.id = s.version AND own.target = v.target AND s.role = ANY (w.roles)
            AND w.beat_at + w.lease > now()), false) AS is_left_to_others
FROM oldest s ORDER BY seq;

-- name: read_step
SELECT seq, superstep, base, node, send, writes, tool, arguments FROM {schema}.steps
WHERE job_id = %(job)s AND seq = %(seq)s;

-- name: read_small_writes
SELECT seq, writes FROM {schema}.steps
WHERE job_id = %(job)s AND seq >= %(first)s AND length(writes) <= %(most_bytes)s
ORDER BY seq DESC LIMIT %(most)s;

-- name: read_earlier_writes
SELECT seq, superstep, width, node, send, writes FROM (
    SELECT *, sum(length(writes)) OVER (ORDER BY seq DESC) - length(writes) AS bytes_after
    FROM (SELECT * FROM {schema}.steps
        WHERE job_id = %(job)s AND seq <= %(base)s AND writes IS NOT NULL
        ORDER BY seq DESC LIMIT %(most)s) latest) counted
WHERE bytes_after < %(most_bytes)s ORDER BY seq;

-- name: read_step_exchanges
SELECT purpose, model, reply,
    (SELECT array_agg(body ORDER BY place)
        FROM unnest(e.messages) WITH ORDINALITY message(hash, place)
        JOIN {schema}.prompt_pieces p ON (p.job_id, p.hash) = (e.job_id, message.hash)) AS messages,
    (SELECT body FROM {schema}.prompt_pieces WHERE (job_id, hash) = (e.job_id, e.tools)) AS tools
FROM {schema}.exchanges e WHERE job_id = %(job)s AND seq = %(seq)s ORDER BY id DESC LIMIT %(most)s;

-- name: page_waits
SELECT w.id AS wait_id, w.reason, w.value, w.expires_at, w.opened_at, w.job_id AS job,
    w.seq AS step, j.target, asked.objective, asked.input
FROM (SELECT * FROM {schema}.waits WHERE closed_at IS NULL
        AND (%(reason)s::text IS NULL OR reason = %(reason)s)
        AND (%(opened_at)s::timestamptz IS NULL OR (opened_at, id) > (%(opened_at)s, %(id)s::text))
    ORDER BY opened_at, id LIMIT %(most)s) w
JOIN {schema}.jobs j ON j.id = w.job_id LEFT JOIN LATERAL (
    SELECT * FROM json_to_record(CASE WHEN pg_column_size(request) <= %(most_bytes)s
        THEN replace(request::text, '\u0000', '\u0020')::json END) AS (objective text, input json)
) asked ON true
ORDER BY w.opened_at, w.id;

-- name: page_letters
SELECT {schema}.letter_json(ROW(d.*)::{schema}.dead_letters, 0) FROM (
    SELECT * FROM (TABLE {schema}.dead_letters UNION ALL TABLE {schema}.low_scores) letters
    WHERE id < %(before)s AND kind = ANY (%(kinds)s) AND (%(redriven)s OR redriven_at IS NULL)
    ORDER BY id DESC LIMIT %(most)s) d
ORDER BY id DESC;

-- name: count_what_is_open
SELECT (SELECT count(*) FROM {schema}.waits WHERE closed_at IS NULL) AS waits,
    (SELECT count(*) FROM {schema}.dead_letters WHERE redriven_at IS NULL) AS dead_letters,
    (SELECT count(*) FROM {schema}.low_scores WHERE redriven_at IS NULL) AS low_scores,
    (SELECT count(*) FROM {schema}.workers WHERE beat_at + lease > now()) AS workers,
    EXISTS (SELECT FROM {schema}.workers
        WHERE beat_at + lease > now() AND 'keeper' = ANY (roles)) AS has_keeper;

-- name: describe_workers
SELECT id, roles, targets, beat_at + lease > now() AS alive, claims_from_kafka,
    claims_from_postgres, started_at, beat_at AS seen_at,
    (SELECT count(*) FROM {schema}.steps WHERE worker = w.id AND state = 'running') AS running
FROM {schema}.workers w ORDER BY beat_at + lease <= now(), roles, id;

-- name: sum_usage_by_time
SELECT date_bin(make_interval(secs => %(every)s), committed_at, 'epoch') AS start,
    count(*) AS calls, sum(input_tokens)::bigint AS input_tokens,
    sum(output_tokens)::bigint AS output_tokens, round(sum(usd)::numeric, 9)::float8 AS usd
FROM {schema}.model_calls WHERE committed_at > now() - make_interval(secs => %(seconds)s)
GROUP BY 1 ORDER BY 1;

-- name: sum_scores_by_agent
SELECT substr(target, 7) AS agent, count(*) AS runs, count(*) - count(overall) AS unscored,
    count(*) FILTER (WHERE harvested) AS harvested, avg(overall) AS overall,
    avg(state_validity) AS state_validity, avg(tool_precision) AS tool_precision,
    avg(plan_coherence) AS plan_coherence, avg(factual_grounding) AS factual_grounding
FROM {schema}.scores WHERE scored_at > now() - make_interval(secs => %(seconds)s)
GROUP BY target ORDER BY count(*) DESC, target;

-- name: read_status
SELECT status FROM {schema}.jobs WHERE id = %(job)s;
