-- name: claim_steps
SELECT {schema}.claim_steps(%(worker)s, %(token)s, %(wanted)s::jsonb,
    %(seconds)s, %(stake)s);

-- name: read_logs
SELECT n, request, snapshot_seq, snapshot, coalesce(entries::text, '[]'), writes
FROM {schema}.read_logs(%(wanted)s::jsonb);

-- name: read_answers
SELECT reason, answer, decided_by, note, key, value FROM (
    SELECT d.id, w.reason, w.answer, d.decided_by, d.note, w.key, w.value
    FROM {schema}.waits w JOIN {schema}.decisions d ON d.wait_id = w.id
    WHERE w.job_id = %(job)s AND w.seq = %(seq)s
    UNION ALL
    SELECT 0, 'child', {schema}.result_of(c), NULL, NULL, NULL, NULL FROM {schema}.jobs c
    WHERE c.parent_id = %(job)s AND c.parent_seq = %(seq)s) answers
ORDER BY id;

-- name: read_family_calls
SELECT arguments FROM {schema}.steps
WHERE job_id = ANY (array_remove({schema}.family_of(%(root)s), %(job)s))
    AND tool = %(tool)s AND effect IN ('completed', 'unknown');

-- name: read_inheritance
SELECT coalesce(left_snapshot, state), CASE WHEN left_snapshot IS NULL THEN seed END,
    left_snapshot IS NOT NULL, left_entries, left_writes
FROM {schema}.threads WHERE (target, name) = (%(target)s, %(thread)s);

-- name: reset_thread
SELECT {schema}.reset_thread(%(target)s, %(thread)s, %(seed)s::json);

-- name: read_notes
SELECT n, body FROM {schema}.notes WHERE job_id = %(job)s AND seq = %(seq)s ORDER BY n;

-- name: add_note
SELECT {schema}.add_note(%(job)s, %(seq)s, %(token)s, %(n)s, %(body)b::bytea);

-- name: add_chunks
SELECT {schema}.add_chunks(%(job)s, %(seq)s, %(token)s, %(batch)s, %(lines)s::text[]);

-- name: mark_effects
SELECT * FROM {schema}.mark_effects(%(marks)s::jsonb);

-- name: commit_steps
SELECT * FROM {schema}.commit_steps(%(reports)s::jsonb, %(writes)b::bytea[], %(states)b::bytea[]);

-- name: find_overdue
SELECT * FROM {schema}.find_overdue(%(worker)s, %(role)s, %(seconds)s, %(most)s);

-- name: register_versions
WITH given AS (
    SELECT * FROM jsonb_to_recordset(%(offers)s::jsonb)
        AS o(target text, fingerprint text, parts text[], drawing json))
INSERT INTO {schema}.versions (target, fingerprint, parts, drawing)
SELECT * FROM given ORDER BY target COLLATE "C"
ON CONFLICT (target, fingerprint) DO UPDATE SET parts = excluded.parts, drawing = excluded.drawing
RETURNING target, id;

-- name: heartbeat
WITH beat AS (
    INSERT INTO {schema}.workers AS w (id, roles, targets, versions, lease, session_pid)
    VALUES (%(id)s, %(roles)s::text[], %(targets)s::text[], %(versions)s::int[],
        make_interval(secs => %(lease)s), CASE WHEN pg_backend_pid() = %(pid)s THEN pg_backend_pid() END)
    ON CONFLICT (id) DO UPDATE SET
        beat_at = now(), session_pid = excluded.session_pid,
        claims_from_kafka = %(from_kafka)s, claims_from_postgres = %(from_postgres)s,
        contact_since = CASE WHEN w.beat_at + w.lease / 2 > now() THEN w.contact_since ELSE now() END)
SELECT job_id, seq, token FROM {schema}.steps
WHERE worker = %(id)s AND state IN ('running', 'unknown') AND token IS NOT NULL;

-- name: retire_worker
UPDATE {schema}.workers SET beat_at = now() - lease - interval '1 ms', session_pid = NULL,
    claims_from_kafka = %(from_kafka)s, claims_from_postgres = %(from_postgres)s
WHERE id = %(id)s;

-- name: register_offers
INSERT INTO {schema}.offers (target, entry_role, roles, max_active, share)
SELECT * FROM jsonb_to_recordset(%(offers)s::jsonb)
    AS o(target text, entry_role text, roles text[], max_active int, share float8)
ORDER BY target COLLATE "C"
ON CONFLICT (target) DO UPDATE SET entry_role = excluded.entry_role, roles = excluded.roles,
    share = excluded.share, withdrawn_at = NULL,
    -- With no places, a worker leaves the jobs to others, and must not stop those that are there.
    max_active = CASE WHEN excluded.max_active = 0 AND EXISTS (
        SELECT FROM {schema}.workers
        WHERE id <> %(worker)s AND offers.target = ANY (targets) AND beat_at + lease > now()
    ) THEN offers.max_active ELSE excluded.max_active END;

-- name: accept_jobs
SELECT * FROM {schema}.accept_jobs(%(jobs)s::jsonb, NULL);

-- name: reject_message
SELECT {schema}.reject_message(%(job)s, %(reason)s::json, %(payload)b::bytea, %(source)s,
    %(metadata)s::json, %(traceparent)s, %(parent_span)s);

-- name: admit_jobs
SELECT * FROM {schema}.admit_jobs(%(max_active)s, %(most)s);

-- name: fail_unknown_jobs
SELECT {schema}.fail_unknown_jobs(%(grace)s, %(most)s);

-- name: decide
SELECT {schema}.decide(%(type)s, %(job)s, %(wait)s, %(answer)s::json, %(shape)s, %(force)s,
    %(by)s, %(note)s::json, %(source)s);

-- name: expire_waits
SELECT {schema}.expire_waits(%(most)s);

-- name: fire_timers
SELECT * FROM {schema}.fire_timers(%(most)s);

-- name: rescue_steps
SELECT * FROM {schema}.rescue_steps(%(keeper)s, %(most)s);

-- name: review_offers
SELECT {schema}.review_offers(%(keeper)s);

-- name: adopt_stranded_steps
SELECT {schema}.adopt_stranded_steps(%(keeper)s, %(most)s);

-- name: claim_outbox
SELECT * FROM {schema}.claim_outbox(%(kind)s, %(seconds)s, %(most)s);

-- name: read_outbox
SELECT * FROM {schema}.read_outbox(%(ids)s::bigint[], %(payload_bytes)s);

-- name: clear_outbox
DELETE FROM {schema}.outbox WHERE id = ANY (%(ids)s::bigint[]);

-- name: postpone_outbox
UPDATE {schema}.outbox SET due_at = now() + make_interval(secs => %(seconds)s)
WHERE id = ANY (%(ids)s::bigint[]);

-- name: apply_retention
SELECT {schema}.apply_retention(%(seconds)s, %(most_jobs)s, %(most_steps)s);

-- name: delete_job
SELECT {schema}.delete_job(%(job)s, %(with_thread)s, %(force)s);

-- name: mark_redriven
UPDATE {schema}.dead_letters SET redriven_at = now() WHERE id = %(id)s;

-- name: free_rejected_id
UPDATE {schema}.job_ids SET digest = NULL WHERE id = %(job)s AND digest = 'rejected';
