-- One row for each call that has findings or a side effect. Keyed like `calls`, so that assembling a
-- trace again replaces all of a call's findings at once.
CREATE TABLE IF NOT EXISTS findings (
    project UInt32,
    trace_id String,
    span_id String,
    start_us Int64,
    revision UInt64,
    deleted Bool,
    user_id String,
    session_id String,
    channel LowCardinality(String),
    environment LowCardinality(String),
    skill LowCardinality(String),
    version LowCardinality(String),
    kinds Array(String),
    figures Array(String),
    effect UInt64,
    effect_key UInt64
) ENGINE = ReplacingMergeTree(revision)
PARTITION BY toYYYYMM(toDateTime(intDiv(start_us, 1000000), 'UTC'))
ORDER BY (project, start_us, trace_id, span_id)
SETTINGS index_granularity = 2048, {durable};
