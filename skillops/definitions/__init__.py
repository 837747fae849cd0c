"""Parses, writes and compares skill definitions, with no database. Start at `formats` and `manifest`."""
