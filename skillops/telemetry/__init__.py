"""Spans, the rows that are derived from them, and the queries that read both."""
