"""The operations that differ between SQLite and Postgres."""
