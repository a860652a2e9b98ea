-- Scores of agent jobs, and the dead letters of low ones.

-- The share of its subjects that a follow-up is started for.
ALTER TABLE offers ADD share float8 NOT NULL DEFAULT 1;

-- Public: docs/scoring.md describes it.
CREATE TABLE scores (
    job_id text COLLATE "C" PRIMARY KEY,
    target text COLLATE "C" NOT NULL,
    overall float8,  -- null, like the judged two, if the judge failed
    state_validity float8 NOT NULL,
    tool_precision float8 NOT NULL,
    plan_coherence float8,
    factual_grounding float8,
    earned boolean NOT NULL,  -- whether it is harvested by itself
    overruled_to boolean,
    harvested boolean NOT NULL GENERATED ALWAYS AS (coalesce(overruled_to, earned)) STORED,
    overruled_by text,
    overruled_at timestamptz,
    note json,
    findings json NOT NULL,  -- the evidence, and the rest of a `Score`
    scored_by text COLLATE "C" NOT NULL,  -- the follow-up
    scored_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX scores_latest ON scores (scored_at);
CREATE INDEX scores_of_target ON scores (target, scored_at);

-- Apart from dead_letters, so that nothing which retries, redrives or counts failures meets one,
-- and neither does a client of the previous release, which cannot read their kind.
CREATE TABLE low_scores (LIKE dead_letters, PRIMARY KEY (id), UNIQUE (job_id));
