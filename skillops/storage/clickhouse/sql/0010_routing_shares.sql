-- A model call that chose two calls counts as a half in each, so these counts have fractions.
ALTER TABLE calls MODIFY COLUMN routing_priced Float64, MODIFY COLUMN routing_unpriced Float64;

ALTER TABLE skill_hours
    MODIFY COLUMN `cell.routing_priced` Array(Float64),
    MODIFY COLUMN `cell.routing_unpriced` Array(Float64);

ALTER TABLE skill_minutes
    MODIFY COLUMN `cell.routing_priced` Array(Float64),
    MODIFY COLUMN `cell.routing_unpriced` Array(Float64);
