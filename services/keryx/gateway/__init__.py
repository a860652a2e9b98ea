"""The model gateway: the OpenAI API in front of every model that the fleet uses.

A call passes `api` (HTTP), `routing` (fallback), `route` (one model's `cache`, `quota` and
`breaker`) and `upstream` (the provider). Replicas keep nothing that they cannot lose, and share
limits, cached replies and promoted `adapters` through Postgres.
"""
