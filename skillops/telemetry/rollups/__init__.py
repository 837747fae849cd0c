"""Counts and sums by the hour and minute, so that a query need not read every call."""
