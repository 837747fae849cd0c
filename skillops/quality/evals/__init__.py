"""Cases, and evals that run them through a router before and after a change."""
