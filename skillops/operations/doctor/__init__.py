"""Checks of an installation, each of which only reads."""
