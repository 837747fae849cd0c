"""Findings: mistakes that a trace shows by itself, such as a loop or a false success."""
