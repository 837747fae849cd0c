"""Code that is shared by `receive`, `process` and `importer`."""
