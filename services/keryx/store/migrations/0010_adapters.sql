-- Every adapter that was tried on a route. The newest that is `promoted` is in service, so rolling
-- that one back uncovers the one before.
CREATE TABLE adapters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    route text COLLATE "C" NOT NULL,  -- the model's name, as workers ask for it
    base text NOT NULL,  -- the server's name for the model that it adapts
    name text NOT NULL,  -- the server's name for it, which follows from its files
    path text NOT NULL,
    state text NOT NULL DEFAULT 'trial',  -- trial, promoted, rejected, abandoned, rolled_back
    holder bigint NOT NULL,  -- of the lease under which it was tried
    reason text,
    report json,
    created_at timestamptz NOT NULL DEFAULT now(),
    decided_at timestamptz
);

-- One pipeline at a time works on a route. It is a row, since a pooler keeps no session's locks.
CREATE TABLE adapter_pipelines (
    route text COLLATE "C" PRIMARY KEY,
    holder bigint NOT NULL,
    leased_until timestamptz NOT NULL,
    rows_seen bytea NOT NULL DEFAULT ''  -- a short digest of each row that was last trained on
);
