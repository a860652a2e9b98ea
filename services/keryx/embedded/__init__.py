"""Postgres, a Kafka broker and a model on this machine, with nothing to set up."""
