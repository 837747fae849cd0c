"""Routing quality: finding mis-routes, reviewing them, testing for them, and fixing descriptions."""
