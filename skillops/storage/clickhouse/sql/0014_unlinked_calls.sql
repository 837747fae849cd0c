-- `telemetry.rows` explains these columns.
ALTER TABLE calls
    ADD COLUMN IF NOT EXISTS tool LowCardinality(String),
    ADD COLUMN IF NOT EXISTS report String;

ALTER TABLE turns ADD COLUMN IF NOT EXISTS paired String;
