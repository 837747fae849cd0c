-- Hours that are also rolled up by the minute. `complete` is false until all sixty minutes are built.
CREATE TABLE IF NOT EXISTS busy_hours (
    project UInt32,
    hour UInt32,
    complete UInt8
) ENGINE = ReplacingMergeTree(complete)
ORDER BY (project, hour)
SETTINGS {durable};

CREATE TABLE IF NOT EXISTS skill_minutes ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour, minute)
SETTINGS index_granularity = 20, {durable}
EMPTY AS SELECT *, toUInt32(0) AS minute FROM skill_hours;

CREATE TABLE IF NOT EXISTS error_minutes ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour, minute)
SETTINGS index_granularity = 20, {durable}
EMPTY AS SELECT *, toUInt32(0) AS minute FROM error_hours;

CREATE TABLE IF NOT EXISTS edge_minutes ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour, minute)
SETTINGS index_granularity = 20, {durable}
EMPTY AS SELECT *, toUInt32(0) AS minute FROM edge_hours;

CREATE TABLE IF NOT EXISTS skill_cost_minutes ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour, minute)
SETTINGS index_granularity = 20, {durable}
EMPTY AS SELECT *, toUInt32(0) AS minute FROM skill_cost_hours;

CREATE TABLE IF NOT EXISTS answering_cost_minutes ENGINE = ReplacingMergeTree(built_ns)
ORDER BY (project, hour, minute)
SETTINGS index_granularity = 20, {durable}
EMPTY AS SELECT *, toUInt32(0) AS minute FROM answering_cost_hours;
