"""Scans, which rank routing choices by their chance of being wrong."""
