"""Routing quality: finding mis-routes, reviewing them, guarding against them with evals, and fixing them."""
