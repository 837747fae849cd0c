-- Failed calls by grouped message. Examples are read from `calls` at `last_us`, so no message is copied here.
CREATE TABLE IF NOT EXISTS error_hours (
    project UInt32,
    hour UInt32,
    built_ns UInt64,
    cell Nested (
        skill LowCardinality(String),
        version LowCardinality(String),
        environment LowCardinality(String),
        channel LowCardinality(String),
        error_class LowCardinality(String),
        error_group String,
        failed_below LowCardinality(String),
        failed UInt32,
        first_us Int64,
        last_us Int64
    )
) ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour)
SETTINGS index_granularity = 24, {durable};
