"""Django's PostgreSQL backend, made to take the text that SQLite takes."""
