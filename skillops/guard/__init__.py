"""Automatic canary analysis: compares each candidate with the stable version, and rolls back a worse one.

`scheduler` picks the rollouts that are due, `watches` reads their calls, `analysis` assesses them, and
`rollback` acts.
"""
