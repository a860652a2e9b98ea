-- Enters an attempt's model calls in the ledger, and charges their price to the job and its
-- ancestors. The caller holds their locks.
CREATE OR REPLACE FUNCTION charge_calls(r step_report) RETURNS void LANGUAGE plpgsql {settings} AS $$
DECLARE
    j record;
    spent float8;
BEGIN
    SELECT target, ancestors INTO j FROM jobs WHERE id = r.job;
    WITH entered AS (
        INSERT INTO model_calls (job_id, target, model, tier, purpose, failed, cached,
            input_tokens, output_tokens, usd, milliseconds)
        SELECT r.job, j.target, c.*
        FROM jsonb_to_recordset(r.model_calls) AS c(model text, tier text, purpose text,
            failed boolean, cached boolean, input_tokens bigint, output_tokens bigint, usd float8,
            milliseconds float8)
        WHERE c.milliseconds IS NOT NULL  -- a recorded reply is kept below, but was no call
        RETURNING usd)
    SELECT sum(usd) INTO spent FROM entered;
    PERFORM keep_exchanges(r) FROM jobs WHERE id = r.job AND NOT is_follow_up;
    IF spent > 0 THEN
        UPDATE jobs SET usd = coalesce(usd, 0) + spent WHERE id = ANY (j.ancestors::text[] || r.job);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION piece_hash(_body text) RETURNS bigint LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT ('x' || left(md5(_body), 16))::bit(64)::bigint
$$;

CREATE OR REPLACE FUNCTION keep_exchanges(r step_report) RETURNS void
LANGUAGE plpgsql {settings} AS $$
BEGIN
    WITH given AS (
        SELECT * FROM ROWS FROM (jsonb_to_recordset(r.model_calls) AS (
            model text, purpose text, question text, messages text[], tools text, reply text
        )) WITH ORDINALITY WHERE reply IS NOT NULL),
    pieces AS (
        INSERT INTO prompt_pieces
        SELECT r.job, piece_hash(body), body FROM given, unnest(messages || tools) body
        WHERE body IS NOT NULL ON CONFLICT DO NOTHING)
    INSERT INTO exchanges (job_id, seq, is_done, purpose, model, question, messages, tools, reply)
    SELECT r.job, r.seq, r.outcome = 'done', purpose, model, question,
        (SELECT array_agg(piece_hash(body) ORDER BY place)
            FROM unnest(messages) WITH ORDINALITY message(body, place)),
        piece_hash(tools), reply
    FROM given ORDER BY ordinality;
END $$;
