-- name: list_harvested
SELECT j.id, j.request FROM {schema}.scores s JOIN {schema}.jobs j ON j.id = s.job_id
WHERE s.harvested AND s.job_id > %(after)s AND (%(target)s::text IS NULL OR s.target = %(target)s)
ORDER BY s.job_id LIMIT %(most)s;

-- name: read_conversations
SELECT json_build_object(
    'exchanges', (SELECT json_agg(json_build_array(seq, messages, tools, reply) ORDER BY id)
        FROM {schema}.exchanges WHERE job_id = %(job)s AND is_done AND messages IS NOT NULL),
    'pieces', (SELECT json_object_agg(hash, body)
        FROM {schema}.prompt_pieces WHERE job_id = %(job)s));
