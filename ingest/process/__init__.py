"""The worker's half of ingest: moves spans from the queue to ClickHouse, and assembles their traces."""
