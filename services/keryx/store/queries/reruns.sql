-- name: read_record_marks
SELECT id, arrival, sequence, status FROM {schema}.jobs WHERE id = ANY (%(jobs)s::text[]);

-- name: read_recorded_jobs
SELECT id, target, status, request::text, parent_id AS parent, parent_seq, ancestors[1] AS root,
    is_follow_up, error, steps AS step_count, input_tokens, output_tokens,
    round(coalesce(usd, 0)::numeric, 9)::float8 AS usd,
    CASE WHEN thread IS NOT NULL THEN {schema}.thread_start(id) END AS start
FROM {schema}.jobs WHERE id = ANY ({schema}.family_of(%(job)s)) ORDER BY arrival;

-- name: read_recorded_steps
SELECT job_id, seq, superstep, node, send, state, effect, error, writes FROM {schema}.steps
WHERE job_id = ANY (%(jobs)s::text[]) ORDER BY job_id, seq;

-- name: read_recorded_events
SELECT job_id, lines FROM {schema}.events WHERE job_id = ANY (%(jobs)s::text[]) ORDER BY job_id, id;

-- name: read_recorded_exchanges
SELECT job_id, seq, is_done, purpose, model, question, reply FROM {schema}.exchanges
WHERE job_id = ANY (%(jobs)s::text[]) ORDER BY job_id, id;

-- name: read_recorded_answers
SELECT w.job_id, w.seq, s.node, w.reason, w.value, w.answer
FROM {schema}.waits w JOIN {schema}.steps s USING (job_id, seq)
WHERE w.job_id = ANY (%(jobs)s::text[]) AND w.answer IS NOT NULL ORDER BY w.seq, w.opened_at;

-- name: read_source_steps_used
SELECT DISTINCT used::int FROM (
    -- Parsed, as a tool's arguments may have that name too. A json with NUL cannot be looked into.
    SELECT replace(line, '\u0000', '\u0001')::json AS event
    FROM {schema}.events, unnest(string_to_array(lines, chr(10))) line
    WHERE job_id = %(job)s AND strpos(line, '"source_step":') > 0 OFFSET 0
) marked, coalesce(event ->> 'source_step', event #>> '{detail,rerun,source_step}') used
WHERE used IS NOT NULL AND (event ->> 'step_index')::int <= %(base)s;

-- name: repeat_answer
SELECT {schema}.repeat_answer(%(job)s, %(seq)s, %(token)s, %(reason)s, %(value)s::json, %(key)s,
    %(answer)s::json, %(note)s::json);
