"""What more than one of `receive`, `process` and `importer` needs."""
