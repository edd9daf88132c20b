"""What the service takes and answers. The store, the routes and the client share these types."""
