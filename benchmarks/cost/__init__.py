"""What a durable step costs on keryx and on its peers, and how that grows."""
