-- What the console reads.

ALTER TABLE versions ADD COLUMN drawing json;  -- null until a worker of this release offers it

-- It holds no job that simply runs and completes, and no column that a step changes.
CREATE INDEX jobs_halted ON jobs (status, arrival)
    WHERE status IN ('waiting', 'failed', 'cancelled');
