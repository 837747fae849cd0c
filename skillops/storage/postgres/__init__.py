"""Django's PostgreSQL backend, extended to accept any text that SQLite accepts."""
