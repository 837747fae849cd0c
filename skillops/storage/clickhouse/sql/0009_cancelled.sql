-- Hours that were rolled up before these columns existed read as zero in them.
ALTER TABLE skill_hours
    ADD COLUMN IF NOT EXISTS `cell.cancelled` Array(UInt32),
    ADD COLUMN IF NOT EXISTS `cell.cancelled_first_attempts` Array(UInt32);

ALTER TABLE skill_minutes
    ADD COLUMN IF NOT EXISTS `cell.cancelled` Array(UInt32),
    ADD COLUMN IF NOT EXISTS `cell.cancelled_first_attempts` Array(UInt32);
