"""The steps that derive a trace's calls from its spans. `ingest.process.assembly` runs them in order."""
