-- Keyed digests by which masking finds a span's masked values in the other spans of its trace.
ALTER TABLE spans ADD COLUMN IF NOT EXISTS fingerprints String;
ALTER TABLE spans ADD COLUMN IF NOT EXISTS searched_for UInt32;
