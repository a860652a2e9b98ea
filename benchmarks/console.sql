-- Rows like those that agents' jobs leave, spread evenly over 30 days. They only fill the tables.
INSERT INTO jobs (id, target, thread, status, request, metadata, traceparent, steps, input_tokens,
    output_tokens, usd, output, error, created_at, ended_at)
SELECT 'job-' || n, 'agent:' || agent, CASE WHEN n % 10 = 0 THEN 'thread-' || n / 100 END, status,
    json_build_object('id', 'job-' || n, 'agent', agent, 'metadata', metadata,
        'context', json_build_object('user', md5(n::text)), 'objective', format(
            '%s order %s for customer %s, who wrote in to say that the parcel never arrived and '
            'that the tracking page has shown the same message for two weeks.',
            (ARRAY['Refund', 'Trace', 'Replace', 'Cancel', 'Explain'])[1 + n % 5], n, md5('c' || n))),
    metadata, format('00-%s-%s-01', md5(n::text), left(md5('s' || n), 16)), 8, 3200, 240, 0.004,
    CASE WHEN status = 'completed' THEN to_json(repeat('The order was dealt with. ', 8)) END,
    CASE WHEN status = 'failed' THEN '{"code": "node_error", "message": "It broke."}'::json END,
    sent, CASE WHEN status <> 'waiting' THEN sent + interval '9 s' END
FROM generate_series(1, {jobs}) n, LATERAL (SELECT
    CASE WHEN n % 10000 = 0 THEN 'rare' ELSE 'agent-' || n % 8 END AS agent,
    CASE WHEN n % 1000 = 3 THEN 'waiting' WHEN n % 50 = 9 THEN 'failed' ELSE 'completed' END AS status,
    json_build_object('ticket', n) AS metadata,
    now() - interval '30 days' * (1 - n::float8 / {jobs}) AS sent) made;

UPDATE jobs SET target = 'graph:long' WHERE id = 'job-1';
INSERT INTO job_ids SELECT id, md5(id) FROM jobs;

INSERT INTO steps (job_id, seq, superstep, base, width, node, role, priority, state, worker, writes,
    started_at, ended_at)
SELECT id, seq, seq, seq - 1, 1, 'executor', 'executor', 1, 'done', 'worker-1',
    '\x9192a16e01', created_at, created_at  -- the writes are [["n", 1]]
FROM jobs, generate_series(1, CASE WHEN id = 'job-1' THEN 500 ELSE 8 END) seq;

INSERT INTO model_calls (job_id, target, model, tier, purpose, failed, cached, input_tokens,
    output_tokens, usd, milliseconds, committed_at)
SELECT id, target, 'inner', 'inner', purpose, false, false, 800, 60, 0.001, 300 + 900 * random(),
    created_at
FROM jobs, unnest('{plan,action,action,verdict}'::text[]) purpose ORDER BY arrival;

INSERT INTO waits (job_id, seq, reason, value, opened_at)
SELECT id, 8, 'approval', '{"tool": "refund", "arguments": {"cents": 1250}}', created_at
FROM jobs WHERE status = 'waiting';

INSERT INTO dead_letters (kind, job_id, reason, created_at)
SELECT 'failed_job', id, error, ended_at FROM jobs WHERE status = 'failed';

INSERT INTO scores (job_id, target, overall, state_validity, tool_precision, plan_coherence,
    factual_grounding, earned, findings, scored_by, scored_at)
SELECT id, target, 1, 1, 1, 1, 1, true, json_build_object('overall', 1, 'state_validity', whole,
    'tool_precision', whole, 'plan_coherence', whole, 'factual_grounding', whole), id, ended_at
FROM jobs, CAST('{"value": 1, "evidence": []}' AS json) whole WHERE status = 'completed';
