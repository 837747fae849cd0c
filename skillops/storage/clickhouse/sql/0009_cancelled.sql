-- These columns are zero for the hours that were rolled up before this migration.
ALTER TABLE skill_hours
    ADD COLUMN IF NOT EXISTS `cell.cancelled` Array(UInt32),
    ADD COLUMN IF NOT EXISTS `cell.cancelled_first_attempts` Array(UInt32);

ALTER TABLE skill_minutes
    ADD COLUMN IF NOT EXISTS `cell.cancelled` Array(UInt32),
    ADD COLUMN IF NOT EXISTS `cell.cancelled_first_attempts` Array(UInt32);
