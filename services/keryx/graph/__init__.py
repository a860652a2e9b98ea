"""A LangGraph, one task at a time. No I/O, and nothing else imports LangGraph's private names."""
