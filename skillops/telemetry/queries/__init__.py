"""The ClickHouse queries that several pages or features share."""
