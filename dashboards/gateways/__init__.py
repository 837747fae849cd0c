"""Gateways and adapters: their routes, upstreams' changes, and whether agents obey."""
