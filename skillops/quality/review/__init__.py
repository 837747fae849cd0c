"""The weekly review: its queue, verdicts and report."""
