"""Retention and erasure: deleting data that has expired, or that is about one end user."""
