-- name: store_score
SELECT {schema}.store_score(%(job)s, %(sequence)s, %(by)s, %(values)s::float8[], %(earned)s,
    %(findings)s::json, %(letter)s::json);

-- name: overrule_score
SELECT {schema}.overrule_score(%(job)s, %(harvest)s, %(by)s, %(note)s::json);

-- name: request_scores
SELECT * FROM {schema}.request_scores(%(jobs)s::text[]);

-- name: list_scores
SELECT job_id, target, findings, harvested, scored_at, overruled_to, overruled_by, note,
    overruled_at
FROM {schema}.scores
WHERE (%(job)s::text IS NULL OR job_id = %(job)s)
    AND (%(target)s::text IS NULL OR target = %(target)s)
    AND (%(harvested)s::boolean IS NULL OR harvested = %(harvested)s)
ORDER BY scored_at DESC LIMIT %(most)s;

-- name: find_live_scorings
SELECT id FROM {schema}.jobs
WHERE parent_id = %(job)s AND is_follow_up AND ended_at IS NULL AND target LIKE 'score:%%';

-- name: read_ending
SELECT sequence, request, {schema}.result_of(j), {schema}.is_evaluation(j) OR rerun_of IS NOT NULL
FROM {schema}.jobs j WHERE id = %(job)s AND status IN ('completed', 'failed');

-- name: read_turns
SELECT request, {schema}.result_of(earlier) FROM {schema}.jobs earlier WHERE id IN (
    SELECT e.id FROM {schema}.jobs j JOIN {schema}.jobs e USING (target, thread)
    WHERE j.id = %(job)s AND e.status = 'completed' AND e.ended_at < j.ended_at
    ORDER BY e.ended_at DESC LIMIT %(most)s)
ORDER BY ended_at DESC;

-- name: read_writes
SELECT seq, writes FROM {schema}.steps
WHERE job_id = %(job)s AND seq > %(after)s AND state = 'done' AND writes IS NOT NULL
ORDER BY seq LIMIT %(most)s;
