-- What a step stores while it runs. Both are fenced, and false means that the step was lost.

CREATE OR REPLACE FUNCTION add_note(_job text, _seq int, _token bigint, _n int, _body bytea)
RETURNS boolean LANGUAGE plpgsql {settings} AS $$
BEGIN
    UPDATE steps SET noted = true
    WHERE job_id = _job AND seq = _seq AND token = _token AND ended_at IS NULL;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO notes VALUES (_job, _seq, _n, _body) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION add_chunks(
    _job text, _seq int, _token bigint, _batch bigint, _lines text[]
) RETURNS boolean LANGUAGE plpgsql {settings} AS $$
BEGIN
    PERFORM FROM jobs WHERE id = _job FOR NO KEY UPDATE;  -- so that positions commit in order
    UPDATE steps SET streamed = true
    WHERE job_id = _job AND seq = _seq AND token = _token AND ended_at IS NULL;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF NOT EXISTS (SELECT FROM chunks WHERE job_id = _job AND batch = _batch) THEN
        WITH counted AS (
            UPDATE jobs SET chunks = chunks + cardinality(_lines) WHERE id = _job RETURNING chunks)
        INSERT INTO chunks SELECT _job, counted.chunks, _batch, _lines FROM counted;
    END IF;
    RETURN true;
END $$;
