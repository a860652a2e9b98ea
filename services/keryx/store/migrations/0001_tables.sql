-- Whatever users, models and tools wrote is json, never jsonb or plain text: only json holds
-- "\u0000". Nothing here looks inside such a value, since that would fail on it too.

-- Outlives the job, so that a repeat is recognised after retention.
CREATE TABLE job_ids (
    id text COLLATE "C" PRIMARY KEY,
    digest text  -- null while no job has claimed the id
);

CREATE TABLE jobs (
    id text COLLATE "C" PRIMARY KEY,
    arrival bigint GENERATED ALWAYS AS IDENTITY,
    target text COLLATE "C" NOT NULL,  -- agent:NAME or graph:NAME; empty for a rejected message
    thread text COLLATE "C",
    parent_id text COLLATE "C",
    parent_seq int,  -- the parent's step that waits for this job, if one does
    ancestors text[] COLLATE "C",  -- the jobs that wait for this one, the root first
    callers text[],  -- their targets
    priority smallint NOT NULL DEFAULT 1,  -- 0 high, 1 normal, 2 low
    status text NOT NULL,  -- queued, running, waiting, completed, failed, cancelled
    request json,  -- the message as sent; null if it was rejected
    metadata json NOT NULL,
    traceparent text NOT NULL,  -- names the job's own span
    parent_span text,
    max_steps bigint,
    max_tokens bigint,
    max_seconds float8,
    wait_seconds float8,
    steps bigint NOT NULL DEFAULT 0,
    input_tokens bigint NOT NULL DEFAULT 0,
    output_tokens bigint NOT NULL DEFAULT 0,
    active_seconds float8 NOT NULL DEFAULT 0,  -- up to running_since
    running_since timestamptz,
    pending int NOT NULL DEFAULT 0,  -- steps of the current superstep that are not done
    open_waits int NOT NULL DEFAULT 0,  -- its own, and one for each child that is waiting
    sequence int NOT NULL DEFAULT 0,  -- of the latest result
    chunks bigint,  -- streamed so far; null unless the job asked for a stream
    output json,
    output_pieces bigint[],  -- in place of output, on a thread
    error json,  -- on a running job: it fails as soon as its effects in flight have ended
    created_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz NOT NULL DEFAULT now(),  -- moved by a retry
    ended_at timestamptz
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX jobs_arrival ON jobs (arrival);
CREATE INDEX jobs_queued ON jobs (target, priority, arrival) WHERE status = 'queued';
CREATE INDEX jobs_running ON jobs (target, priority) WHERE status = 'running';
CREATE INDEX jobs_ended ON jobs (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX jobs_thread ON jobs (target, thread, ended_at, arrival) WHERE thread IS NOT NULL;
CREATE INDEX jobs_parent ON jobs (parent_id, parent_seq) WHERE parent_id IS NOT NULL;

-- Done rows are the log of writes. A step sees the rows up to its base.
CREATE TABLE steps (
    job_id text COLLATE "C" NOT NULL,
    seq int NOT NULL,
    superstep int NOT NULL,
    base int NOT NULL,
    width int NOT NULL,  -- steps in this superstep
    node text NOT NULL,
    send int,  -- its place among the superstep's Sends
    role text COLLATE "C" NOT NULL,
    priority smallint NOT NULL,
    state text NOT NULL DEFAULT 'ready',  -- docs/architecture.md lists the states
    due_at timestamptz NOT NULL DEFAULT now(),
    worker text COLLATE "C",
    token bigint,  -- the fence
    failures int NOT NULL DEFAULT 0,
    crashes int NOT NULL DEFAULT 0,  -- leases that ran out under it
    deaths int NOT NULL DEFAULT 0,  -- those of them in which the process was gone, not paused
    blame int NOT NULL DEFAULT 0,
    deferrals int NOT NULL DEFAULT 0,
    answered boolean NOT NULL DEFAULT false,
    noted boolean NOT NULL DEFAULT false,  -- it has rows in notes
    streamed boolean NOT NULL DEFAULT false,
    version int,  -- of the graph that last ran or planned it
    watched_until timestamptz,  -- if its worker dies before then, stake is added to blame
    stake int,
    effect text,  -- unknown (from its start), completed, rejected, failed
    tool text,
    arguments json,
    writes bytea,
    error json,
    started_at timestamptz,
    ended_at timestamptz,
    PRIMARY KEY (job_id, seq)
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX steps_ready ON steps (role, priority, due_at) WHERE state = 'ready';
CREATE INDEX steps_scheduled ON steps (due_at) WHERE state = 'scheduled';
CREATE INDEX steps_suspect ON steps (role) WHERE state = 'suspect';
CREATE INDEX steps_held ON steps (worker) WHERE state IN ('running', 'unknown');

CREATE TABLE snapshots (
    job_id text COLLATE "C" PRIMARY KEY,
    seq int NOT NULL,  -- the last step folded in
    state bytea NOT NULL
);

-- How far the subgraphs inside a step have come. They go when the step is done.
CREATE TABLE notes (
    job_id text COLLATE "C",
    seq int,
    n int,
    body bytea NOT NULL,
    PRIMARY KEY (job_id, seq, n)
);

CREATE TABLE chunks (
    job_id text COLLATE "C",
    last bigint,  -- the position of the last of these lines in the job's stream
    batch bigint NOT NULL,  -- so that a repeated statement adds nothing
    lines text[] NOT NULL,
    PRIMARY KEY (job_id, last),
    UNIQUE (job_id, batch)
);

-- LangGraph's store. Each label of a namespace, and the key, is a JSON string in ASCII.
CREATE TABLE store_items (
    namespace text COLLATE "C",
    key text COLLATE "C",
    arrival bigint GENERATED ALWAYS AS IDENTITY,
    value bytea NOT NULL,
    vectors bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (namespace, key)
);

CREATE TABLE threads (
    target text COLLATE "C",
    name text COLLATE "C",
    state bytea,  -- as the last completed job left it
    seed json,  -- in place of that, what a client put here
    -- The log of a later job that was cut short. Only a worker has the reducers to fold it.
    left_by text COLLATE "C",
    left_snapshot bytea,
    left_entries json,
    left_writes bytea[],
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (target, name)
);

-- Each job of a thread outputs the whole conversation; sharing its pieces keeps storage linear.
CREATE TABLE output_pieces (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    target text COLLATE "C" NOT NULL,
    thread text COLLATE "C" NOT NULL,
    hash bytea NOT NULL,
    body text NOT NULL,
    UNIQUE (target, thread, hash)
);

CREATE TABLE waits (
    id text COLLATE "C" PRIMARY KEY DEFAULT gen_random_uuid()::text,
    job_id text COLLATE "C" NOT NULL,
    seq int NOT NULL,
    reason text NOT NULL,
    value json NOT NULL,
    key text,  -- which of the step's questions it is
    caller text COLLATE "C",  -- the worker whose call inside a subgraph has an unknown outcome
    opened_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    expires_at timestamptz,
    closed_at timestamptz,
    answer json  -- null on a closed wait: it was overtaken, say by a cancel
);
CREATE INDEX waits_job ON waits (job_id, seq);
CREATE INDEX waits_expiring ON waits (expires_at) WHERE closed_at IS NULL;

CREATE TABLE decisions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id text COLLATE "C" NOT NULL,
    type text NOT NULL,  -- resume, cancel, retry
    wait_id text COLLATE "C" UNIQUE,
    decided_by text,
    note json,
    source text UNIQUE,  -- which message it was, so that a redelivery changes nothing
    decided_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX decisions_job ON decisions (job_id);

-- One row for each attempt. Rows of a job are inserted under its lock, so id orders them.
CREATE TABLE events (
    job_id text COLLATE "C" NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    lines text NOT NULL,  -- JSON Lines, as published
    PRIMARY KEY (job_id, id)
);

CREATE TABLE dead_letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    event_id uuid NOT NULL DEFAULT gen_random_uuid(),
    kind text NOT NULL,
    job_id text COLLATE "C",
    reason json NOT NULL,
    payload bytea,
    source text UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now(),
    redriven_at timestamptz
);
CREATE INDEX dead_letters_job ON dead_letters (job_id);
CREATE INDEX dead_letters_age ON dead_letters (created_at);

-- What is still to be published. A keeper claims a row by moving due_at, and deletes it when sent.
CREATE TABLE outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text COLLATE "C" NOT NULL,  -- result, events, letter, webhook
    job_id text COLLATE "C",
    ref bigint,  -- the row of dead_letters
    job_ids text[] COLLATE "C",  -- with refs, the rows of events that one statement added
    refs bigint[],
    body json,  -- null for a completed job's result, which is read from the job
    bytes int NOT NULL DEFAULT 0,  -- roughly
    trace json,
    tries int NOT NULL DEFAULT 0,
    due_at timestamptz NOT NULL DEFAULT now()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX outbox_due ON outbox (kind, due_at, id);

CREATE TABLE workers (
    id text COLLATE "C" PRIMARY KEY,
    roles text[] NOT NULL,
    targets text[] NOT NULL,
    versions int[] NOT NULL DEFAULT '{}',  -- of each target
    lease interval NOT NULL,
    session_pid int,  -- of its heartbeat's connection; null behind a pooler
    claims_from_kafka bigint NOT NULL DEFAULT 0,
    claims_from_postgres bigint NOT NULL DEFAULT 0,
    started_at timestamptz NOT NULL DEFAULT now(),
    beat_at timestamptz NOT NULL DEFAULT now(),
    contact_since timestamptz NOT NULL DEFAULT now()
);

-- The agents and graphs that workers have offered. Rows stay when a pool is scaled to zero.
CREATE TABLE offers (
    target text COLLATE "C" PRIMARY KEY,
    entry_role text NOT NULL,
    roles text[] NOT NULL,
    max_active int,
    offered_at timestamptz NOT NULL DEFAULT now(),
    withdrawn_at timestamptz  -- since when its entry role has had workers, and none offered it
);

-- Each shape that an agent or graph has had. A higher id was first seen later.
CREATE TABLE versions (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    target text COLLATE "C" NOT NULL,
    fingerprint text NOT NULL,
    parts text[] NOT NULL,  -- its nodes and tools
    UNIQUE (target, fingerprint)
);

-- What a worker sends to commit_steps.
CREATE TYPE step_report AS (
    n int, job text, seq int, token bigint,
    outcome text,  -- done, wait, retry, defer, fail, release
    counted boolean, input_tokens bigint, output_tokens bigint, events text,
    effect text, tool text, arguments text,
    successors jsonb, output text[],
    reason text, value text, error text, delay float8, alive boolean,
    new_jobs jsonb, root text, key text, caller text, afresh boolean
);

-- A step that has become ready, to be announced on Kafka.
CREATE TYPE announcement AS (job_id text, seq int, role text, priority int, traceparent text);

CREATE TYPE budget AS (steps bigint, tokens bigint, seconds float8);
