"""Serving promoted adapters.

Postgres says which adapter is in service. Whoever calls the model server follows that, and loads
the adapter when the server lacks it: the gateway or, where there is none, each worker.
"""

FOLLOW_SECONDS = 1.0  # how often they look
GATEWAY_HEADER = "X-Keryx-Gateway"  # on a gateway's list of models
