-- Power BI cannot be asked what a table holds, so these two are the only record.
CREATE TABLE _flows.powerbi_tables (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dataset_id text NOT NULL,
    table_name text NOT NULL,
    -- The table as it was last created or put. Null for someone else's table, whose columns and rows are unknown.
    definition jsonb,
    -- The try that holds the lease. No other may send.
    holder uuid,
    -- A try that had lost the lease may have changed the table since it was last cleared.
    disturbed boolean NOT NULL DEFAULT false,
    UNIQUE (dataset_id, table_name)
);

-- One row for each push since the table was last cleared.
CREATE TABLE _flows.powerbi_pushes (
    outbox bigint PRIMARY KEY,
    table_id bigint NOT NULL REFERENCES _flows.powerbi_tables ON DELETE CASCADE,
    write_mode text NOT NULL,
    load_id text NOT NULL,
    -- Of an append's rows, in any order.
    digest text,
    rows_total bigint NOT NULL,
    rows_sent bigint NOT NULL DEFAULT 0,
    -- Set before each request and cleared by its answer. 0 for a request that carries no rows.
    rows_in_doubt integer,
    changed_table boolean NOT NULL DEFAULT false,
    finished_at timestamptz
);
CREATE INDEX ON _flows.powerbi_pushes (table_id, load_id);

-- The rows of unfinished pushes, as JSON, numbered from 1. A crash of the server empties it, which a push notices.
CREATE UNLOGGED TABLE _flows.powerbi_outbox (
    outbox bigint NOT NULL,
    number bigint NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (outbox, number)
);
CREATE SEQUENCE _flows.powerbi_outboxes;

-- Refreshes that are under way, for the retries of their tasks.
CREATE TABLE _flows.powerbi_refreshes (
    dataset_id text NOT NULL,
    task text NOT NULL,
    request_id text NOT NULL,
    started_at timestamptz NOT NULL,
    PRIMARY KEY (dataset_id, task)
);
