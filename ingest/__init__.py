"""The write path: `receive` queues spans, `process` stores and assembles them, `importer` sends files."""
