"""The checks for findings: mistakes that a trace shows by itself, without a model to judge them."""
