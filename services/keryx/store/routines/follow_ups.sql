-- Work that follows a job's end, such as remembering it. A follow-up is an ordinary job of low
-- priority, with the input {"job": ID}. It publishes no result and no dead letter, starts no
-- follow-ups, and as a live child holds its subject against retention.

-- From 0 to just under 1, and always the same for one id. A share above it takes the job in.
CREATE OR REPLACE FUNCTION sampling_point(_job text) RETURNS float8 LANGUAGE sql IMMUTABLE AS $$
    SELECT ('x' || left(md5(_job), 7))::bit(28)::int / 268435456::float8
$$;

CREATE OR REPLACE FUNCTION start_follow_up(j jobs, _target text) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    -- An offer is withdrawn only some time after a deploy, but the newest worker knows at once.
    IF coalesce((SELECT _target = ANY (targets) FROM workers WHERE j.target = ANY (targets)
        ORDER BY started_at DESC LIMIT 1), true) THEN
        PERFORM add_follow_up(j, _target);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION add_follow_up(j jobs, _target text) RETURNS void
LANGUAGE plpgsql {settings} AS $$
DECLARE
    purpose text := split_part(_target, ':', 1);
    new_id text := purpose || '-' || gen_random_uuid();
    -- The judge reads a run of any length, up to a limit of its own.
    scale bigint := CASE purpose WHEN 'score' THEN 10000 ELSE 1 END;
BEGIN
    INSERT INTO job_ids VALUES (new_id, 'follow-up');
    -- It has no span of its own, so its steps appear beneath its subject's.
    INSERT INTO jobs (id, target, parent_id, is_follow_up, priority, status, request, metadata,
        traceparent, max_steps, max_tokens)
    VALUES (new_id, _target, j.id, true, 2, 'queued', json_build_object(
            'id', new_id, 'graph', purpose, 'input', json_build_object('job', j.id),
            'priority', 'low'),
        '{}', j.traceparent, 100 * scale, 500000 * scale);
END $$;
