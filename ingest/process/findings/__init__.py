"""Findings: the mistakes that a settled trace shows by itself, with no model to judge them."""
