-- `spent` lists the model calls that make up a call's cost. `costs.CostSums` explains the rollups' sums.
ALTER TABLE calls ADD COLUMN IF NOT EXISTS spent String;

CREATE TABLE IF NOT EXISTS skill_cost_hours (
    project UInt32,
    hour UInt32,
    built_ns UInt64,
    cell Nested (
        skill LowCardinality(String),
        version LowCardinality(String),
        environment LowCardinality(String),
        channel LowCardinality(String),
        model LowCardinality(String),
        purpose LowCardinality(String),
        cost Float64,
        priced Float64,
        unpriced Float64,
        unmetered Float64,
        input_tokens Float64,
        output_tokens Float64
    )
) ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour)
SETTINGS index_granularity = 24, {durable};

CREATE TABLE IF NOT EXISTS answering_cost_hours (
    project UInt32,
    hour UInt32,
    built_ns UInt64,
    cell Nested (
        skill LowCardinality(String),
        environment LowCardinality(String),
        channel LowCardinality(String),
        model LowCardinality(String),
        purpose LowCardinality(String),
        cost Float64,
        priced Float64,
        unpriced Float64,
        unmetered Float64,
        input_tokens Float64,
        output_tokens Float64
    )
) ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour)
SETTINGS index_granularity = 24, {durable};
