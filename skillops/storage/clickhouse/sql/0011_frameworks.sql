-- `telemetry.spans` and `telemetry.rows` explain these columns.
ALTER TABLE spans
    ADD COLUMN IF NOT EXISTS agent String,
    ADD COLUMN IF NOT EXISTS server String,
    ADD COLUMN IF NOT EXISTS service String,
    ADD COLUMN IF NOT EXISTS trigger LowCardinality(String),
    ADD COLUMN IF NOT EXISTS provider String,
    ADD COLUMN IF NOT EXISTS response_id String,
    ADD COLUMN IF NOT EXISTS usage_details String,
    ADD COLUMN IF NOT EXISTS requested_params String,
    ADD COLUMN IF NOT EXISTS tool_results String,
    ADD COLUMN IF NOT EXISTS reader_version UInt8;

ALTER TABLE calls
    ADD COLUMN IF NOT EXISTS agent LowCardinality(String),
    ADD COLUMN IF NOT EXISTS server LowCardinality(String),
    ADD COLUMN IF NOT EXISTS trigger LowCardinality(String);

ALTER TABLE charges
    ADD COLUMN IF NOT EXISTS agent LowCardinality(String),
    ADD COLUMN IF NOT EXISTS uncertain LowCardinality(String),
    ADD COLUMN IF NOT EXISTS response_key UInt64,
    ADD COLUMN IF NOT EXISTS usage_key UInt64,
    ADD COLUMN IF NOT EXISTS reporter_key UInt64;

ALTER TABLE turns ADD COLUMN IF NOT EXISTS agent LowCardinality(String);

ALTER TABLE findings
    ADD COLUMN IF NOT EXISTS agent LowCardinality(String),
    ADD COLUMN IF NOT EXISTS server LowCardinality(String);
