"""The SQL tables and their queries. A query takes a connection of `database.Database`."""
