-- How far each incremental load has read. A row commits together with the rows that it stands for.
CREATE TABLE _flows.cursors (
    table_name text NOT NULL,
    -- A digest of the connection, the rendered request and the cursor's column.
    request text NOT NULL,
    -- The values that the row of `for_each` put into the request; empty without `for_each`.
    parent text[] NOT NULL,
    -- A cursor counts only for the very table that it was saved with, not for a later one of the same name.
    relation regclass NOT NULL,
    cursor_column text NOT NULL,
    -- A number, or a date or time in ISO 8601.
    position text NOT NULL,
    saved_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (table_name, request, parent)
);
