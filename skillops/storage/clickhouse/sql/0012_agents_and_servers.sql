-- In cells that were built before this migration, these columns read as empty or zero.
ALTER TABLE skill_hours
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.server` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.trigger` Array(LowCardinality(String));

ALTER TABLE skill_minutes
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.server` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.trigger` Array(LowCardinality(String));

ALTER TABLE error_hours
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.server` Array(LowCardinality(String));

ALTER TABLE error_minutes
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.server` Array(LowCardinality(String));

ALTER TABLE edge_hours
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.server` Array(LowCardinality(String));

ALTER TABLE edge_minutes
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.server` Array(LowCardinality(String));

ALTER TABLE skill_cost_hours
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.server` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.uncertain_reason` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.uncertain` Array(Float64);

ALTER TABLE skill_cost_minutes
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.server` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.uncertain_reason` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.uncertain` Array(Float64);

ALTER TABLE answering_cost_hours
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.uncertain_reason` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.uncertain` Array(Float64);

ALTER TABLE answering_cost_minutes
    ADD COLUMN IF NOT EXISTS `cell.agent` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.uncertain_reason` Array(LowCardinality(String)),
    ADD COLUMN IF NOT EXISTS `cell.uncertain` Array(Float64);

-- `telemetry.rows` explains these columns.
ALTER TABLE turns
    ADD COLUMN IF NOT EXISTS signal LowCardinality(String),
    ADD COLUMN IF NOT EXISTS is_repeat Bool;
