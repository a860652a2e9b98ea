"""`keryx serve`: the HTTP API, a thin shell over the client and the store, and its console."""
