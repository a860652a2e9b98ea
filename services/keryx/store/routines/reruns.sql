-- What forks and replays need kept, and the one thing that they write apart from their steps.

CREATE OR REPLACE FUNCTION keep_thread_start(_job text, _state bytea, _cuts int[]) RETURNS void
LANGUAGE plpgsql {settings} AS $$
DECLARE
    j record;
BEGIN
    SELECT target, thread INTO j FROM jobs WHERE id = _job;
    -- Against the removal of pieces that are about to be shared.
    PERFORM FROM threads WHERE (target, name) = (j.target, j.thread) FOR SHARE;
    WITH cut AS (
        SELECT place, body, ('x' || left(encode(sha256(body), 'hex'), 16))::bit(64)::bigint AS hash
        FROM unnest(0 || _cuts, _cuts) WITH ORDINALITY piece(before, last, place),
            substr(_state, before + 1, last - before) body
        WHERE last IS NOT NULL),
    shared AS (
        INSERT INTO start_pieces SELECT j.target, j.thread, hash, body FROM cut
        ON CONFLICT DO NOTHING)
    INSERT INTO thread_starts
    SELECT _job, j.target, j.thread, array_agg(hash ORDER BY place) FROM cut
    ON CONFLICT DO NOTHING;
END $$;

-- The caller has locked the thread.
CREATE OR REPLACE FUNCTION remove_thread_starts(_ids text[], _target text, _thread text)
RETURNS void LANGUAGE sql {settings} AS $$
    DELETE FROM thread_starts WHERE job_id = ANY (_ids) AND (target, thread) = (_target, _thread);
    DELETE FROM start_pieces WHERE (target, thread) = (_target, _thread) AND hash NOT IN (
        SELECT unnest(pieces) FROM thread_starts WHERE (target, thread) = (_target, _thread));
$$;

-- Null if it was not kept. A job from before thread_starts may still have it as its snapshot.
CREATE OR REPLACE FUNCTION thread_start(_job text) RETURNS bytea LANGUAGE sql STABLE {settings} AS $$
    SELECT coalesce(
        (SELECT string_agg(p.body, '' ORDER BY wanted.place)
        FROM thread_starts s
        CROSS JOIN unnest(s.pieces) WITH ORDINALITY wanted(hash, place)
        LEFT JOIN start_pieces p ON (p.target, p.thread, p.hash) = (s.target, s.thread, wanted.hash)
        WHERE s.job_id = _job HAVING count(p.body) = count(*)),
        (SELECT state FROM snapshots WHERE job_id = _job AND seq = 0))
$$;

-- Gives a replay's running step the answer that its source had, for its next attempt. Fenced.
CREATE OR REPLACE FUNCTION repeat_answer(
    _job text, _seq int, _token bigint, _reason text, _value json, _key text, _answer json, _note json
) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    once text := format('replay/%s/%s/%s', _job, _seq, _token);
    wait text;
BEGIN
    UPDATE steps SET answered = true
    WHERE job_id = _job AND seq = _seq AND token = _token AND ended_at IS NULL;
    IF FOUND AND NOT EXISTS (SELECT FROM decisions WHERE source = once) THEN
        INSERT INTO waits (job_id, seq, reason, value, key, closed_at, answer)
        VALUES (_job, _seq, _reason, _value, _key, now(), _answer) RETURNING id INTO wait;
        INSERT INTO decisions (job_id, type, wait_id, decided_by, note, source)
        VALUES (_job, 'resume', wait, 'keryx', _note, once);
    END IF;
END $$;
