"""The approver's side of a change request: what they are shown, and what they may decide."""
