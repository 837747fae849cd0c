"""Automatic canary analysis: compares each candidate with the stable version, and rolls back a worse one.

`scheduler` picks the rollouts that are due, `watches` reads their calls, `analysis` assesses them, and
`rollback` acts. Two terms recur: a *fault* is any failure but a business one, and a *ratio* is a likelihood
ratio, the strength of the evidence that the candidate is worse.
"""
