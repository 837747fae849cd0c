"""Changes to releases and groups, and the approval that the risky ones need. Start at `control`."""
