"""Finds a candidate that changes which skills are chosen. A wrong call succeeds, so no failure shows that.

`arms` says who had the candidate, `mixes` compares the skills that they chose, and `misroutes` weighs the
reviewers' verdicts. `checks` runs them on stored calls, and `samples` picks requests for review.
"""
