"""ClickHouse: the client that runs every statement, the schema, and maintenance."""
