-- Forks and replays, and what they need of a job that ran on a thread.

ALTER TABLE jobs ADD COLUMN rerun_of text COLLATE "C";
CREATE INDEX jobs_live_reruns ON jobs (rerun_of) WHERE rerun_of IS NOT NULL AND ended_at IS NULL;

-- The state with which a job of a thread began. Each holds the whole conversation, so they share
-- their pieces, which keeps storage linear.
CREATE TABLE thread_starts (
    job_id text COLLATE "C" PRIMARY KEY,
    target text COLLATE "C" NOT NULL,
    thread text COLLATE "C" NOT NULL,
    pieces bigint[] NOT NULL
);
CREATE INDEX thread_starts_thread ON thread_starts (target, thread);

CREATE TABLE start_pieces (
    target text COLLATE "C",
    thread text COLLATE "C",
    hash bigint,
    body bytea NOT NULL,
    PRIMARY KEY (target, thread, hash)
);

ALTER TYPE step_report ADD ATTRIBUTE cuts int[];  -- where each piece of such a state ends
