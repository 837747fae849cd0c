-- Lineage edges from `source` to `skill`. `reached` counts failures of `skill` that made `source` fail too.
-- An edge of the kind 'failure' runs from the skill where a failure started to each caller that passed it up.
CREATE TABLE IF NOT EXISTS edge_hours (
    project UInt32,
    hour UInt32,
    built_ns UInt64,
    cell Nested (
        skill LowCardinality(String),
        version LowCardinality(String),
        environment LowCardinality(String),
        channel LowCardinality(String),
        kind LowCardinality(String),
        source LowCardinality(String),
        calls UInt32,
        failed UInt32,
        reached UInt32
    )
) ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour)
SETTINGS index_granularity = 24, {durable};
