-- What each model call was asked and what it answered, for datasets and replays. Unlike events,
-- these are not clipped. Prompts are redacted; a reply is not, and carries a redacted copy if need be.

-- A job's prompts repeat their messages, so each is stored once.
CREATE TABLE prompt_pieces (
    job_id text COLLATE "C",
    hash bigint,
    body text NOT NULL,  -- JSON: one message, or the list of tools
    PRIMARY KEY (job_id, hash)
);

CREATE TABLE exchanges (
    job_id text COLLATE "C" NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    seq int NOT NULL,
    is_done boolean NOT NULL,  -- whether its attempt is the one that completed the step
    purpose text COLLATE "C",
    model text COLLATE "C" NOT NULL,
    question text NOT NULL,  -- a digest of what was asked, whichever model or server it was for
    messages bigint[],  -- as sent; null unless prompts are recorded
    tools bigint,
    reply text NOT NULL,  -- JSON: a choice, as in the OpenAI API
    PRIMARY KEY (job_id, id)
);
