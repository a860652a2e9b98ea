"""Forking, replaying and comparing runs."""
