-- Every other table is derived from this one. Of a span's copies in one hour, merges keep the copy stored
-- first. Copies in different hours stay, and readers keep the first. `Span` explains the columns.
CREATE TABLE IF NOT EXISTS spans (
    project UInt32,
    hour UInt32 MATERIALIZED intDiv(start_us, 3600000000),
    trace_id String,
    span_id String,
    start_us Int64,
    parent_span_id String,
    duration_ms Nullable(Float64),
    kind LowCardinality(String),
    name String,
    role LowCardinality(String),
    source LowCardinality(String),
    version String,
    status LowCardinality(String),
    error_class LowCardinality(String),
    error_code String,
    error_message String,
    retryable Nullable(Bool),
    fallback LowCardinality(String),
    fallback_of String,
    context String,
    confidence Nullable(Float64),
    confirmed Nullable(Bool),
    candidates String,
    params String,
    raw_params String,
    result String,
    requested String,
    call_id String,
    next_action LowCardinality(String),
    next_skill String,
    next_text String,
    model String,
    input_tokens Nullable(UInt32),
    output_tokens Nullable(UInt32),
    cached_input_tokens Nullable(UInt32),
    cache_write_tokens Nullable(UInt32),
    cost_usd Nullable(Float64),
    external_ms Nullable(Float64),
    user_id String,
    session_id String,
    permission String,
    channel String,
    environment String,
    attributes String,
    resource String,
    stored_ns Int64,
    precedence UInt64 MATERIALIZED bitNot(toUInt64(stored_ns))
) ENGINE = ReplacingMergeTree(precedence)
PARTITION BY toYYYYMM(toDateTime(hour * 3600, 'UTC'))
ORDER BY (project, hour, trace_id, span_id)
SETTINGS index_granularity = 1024, {durable};

-- The hours in which a trace has spans, and when spans were first and last stored in each hour.
-- A span that is inserted twice does no harm here, so a materialized view may feed this table.
CREATE TABLE IF NOT EXISTS trace_hours (
    project UInt32,
    trace_key UInt64,
    hour UInt32,
    first_stored_ns SimpleAggregateFunction(min, Int64),
    last_stored_ns SimpleAggregateFunction(max, Int64)
) ENGINE = AggregatingMergeTree
ORDER BY (project, trace_key, hour)
SETTINGS index_granularity = 512, {durable};

CREATE MATERIALIZED VIEW IF NOT EXISTS trace_hours_feed TO trace_hours AS
SELECT project, cityHash64(trace_id) AS trace_key, hour,
    min(stored_ns) AS first_stored_ns, max(stored_ns) AS last_stored_ns
FROM spans
GROUP BY project, trace_key, hour;

CREATE TABLE IF NOT EXISTS calls (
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
    parent_span_id String,
    duration_ms Nullable(Float64),
    permission String,
    status LowCardinality(String),
    error_class LowCardinality(String),
    error_code String,
    error_message String,
    error_group String,
    retryable Nullable(Bool),
    context String,
    confidence Nullable(Float64),
    confirmed Nullable(Bool),
    candidates String,
    params String,
    raw_params String,
    result String,
    result_bytes UInt32 MATERIALIZED length(result),
    has_params Bool MATERIALIZED params != '',
    has_context Bool MATERIALIZED context != '',
    next_action LowCardinality(String),
    next_skill String,
    next_text String,
    chosen_by String,
    fallback LowCardinality(String),
    fallback_of String,
    fallback_inferred Bool,
    outcome LowCardinality(String),
    called_by LowCardinality(String),
    came_after LowCardinality(String),
    stood_in_for LowCardinality(String),
    failed_below LowCardinality(String),
    reached_caller Bool,
    model_ms Float64,
    nested_ms Float64,
    external_ms Nullable(Float64),
    model String,
    input_tokens UInt64,
    output_tokens UInt64,
    cached_input_tokens UInt64,
    cost_usd Float64,
    priced UInt32,
    unpriced UInt32,
    routing_cost_usd Float64,
    routing_priced UInt32,
    routing_unpriced UInt32,
    attributes String,
    INDEX by_user user_id TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX by_session session_id TYPE bloom_filter(0.01) GRANULARITY 1
) ENGINE = ReplacingMergeTree(revision)
PARTITION BY toYYYYMM(toDateTime(intDiv(start_us, 1000000), 'UTC'))
ORDER BY (project, start_us, trace_id, span_id)
SETTINGS index_granularity = 2048, {durable};

-- Model calls. `telemetry.rows` explains the columns of this table, `calls`, `turns` and `findings`.
CREATE TABLE IF NOT EXISTS charges (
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
    model LowCardinality(String),
    purpose LowCardinality(String),
    skills String,
    input_tokens Nullable(UInt32),
    output_tokens Nullable(UInt32),
    cached_input_tokens Nullable(UInt32),
    cost_usd Nullable(Float64)
) ENGINE = ReplacingMergeTree(revision)
PARTITION BY toYYYYMM(toDateTime(intDiv(start_us, 1000000), 'UTC'))
ORDER BY (project, start_us, trace_id, span_id)
SETTINGS {durable};

-- Trace summaries. A late span can move a trace's start, so the key holds only the hour, and the
-- trace's other hours get a deleted row.
CREATE TABLE IF NOT EXISTS turns (
    project UInt32,
    hour UInt32 MATERIALIZED intDiv(start_us, 3600000000),
    trace_id String,
    span_id String,
    start_us Int64,
    revision UInt64,
    deleted Bool,
    user_id String,
    session_id String,
    channel LowCardinality(String),
    environment LowCardinality(String),
    duration_ms Nullable(Float64),
    span_count UInt32,
    calls UInt32,
    failed UInt32,
    request String,
    reply String,
    INDEX by_user user_id TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX by_session session_id TYPE bloom_filter(0.01) GRANULARITY 1
) ENGINE = ReplacingMergeTree(revision)
PARTITION BY toYYYYMM(toDateTime(hour * 3600, 'UTC'))
ORDER BY (project, hour, trace_id)
SETTINGS index_granularity = 2048, {durable};

-- A cell is one skill, version, environment and channel, with the sums that `metrics.Stats` explains.
-- One row holds all of an hour's cells, so recomputing the hour also drops the cells that no longer exist.
CREATE TABLE IF NOT EXISTS skill_hours (
    project UInt32,
    hour UInt32,
    built_ns UInt64,
    cell Nested (
        skill LowCardinality(String),
        version LowCardinality(String),
        environment LowCardinality(String),
        channel LowCardinality(String),
        calls UInt32,
        succeeded UInt32,
        failed UInt32,
        failed_param UInt32,
        failed_permission UInt32,
        failed_business UInt32,
        failed_system UInt32,
        passed_up UInt32,
        first_attempts UInt32,
        direct UInt32,
        rescued_by_retry UInt32,
        rescued_by_alternate UInt32,
        lost UInt32,
        unrescued UInt32,
        inferred_retries UInt32,
        handoffs UInt32,
        timed UInt32,
        total_ms Float64,
        min_ms Float64,
        max_ms Float64,
        model_ms Float64,
        external_ms Float64,
        nested_ms Float64,
        own_ms Float64,
        input_tokens UInt64,
        output_tokens UInt64,
        cached_input_tokens UInt64,
        cost Float64,
        priced UInt32,
        unpriced UInt32,
        routing_cost Float64,
        routing_priced UInt32,
        routing_unpriced UInt32,
        with_result UInt32,
        result_bytes UInt64,
        max_result_bytes UInt32,
        with_params UInt32,
        with_context UInt32,
        with_user UInt32,
        latency_bins Array(Int16),
        latency_counts Array(UInt32)
    )
) ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour)
SETTINGS index_granularity = 24, {durable};
