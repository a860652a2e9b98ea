"""agent-8: a job is 8 durable steps that do nothing but add 1 KB to its history."""

import base64
import os

STEPS = 8
IN_FLIGHT = 200
ENTRY_BYTES = 1024


def entry() -> str:
    """Random, so that no store can compress it away."""
    return base64.b64encode(os.urandom(ENTRY_BYTES * 3 // 4)).decode()
