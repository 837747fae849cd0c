"""Claims on idempotency keys, so that a write runs on only one of an agent's replicas."""
