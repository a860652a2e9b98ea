"""Which errors may pass, and when to try again. These only decide; the commit stores it."""

import random

import httpx
from langgraph.errors import InvalidUpdateError

from keryx.outage import backoff
from keryx.settings import Settings
from keryx.worker.outcomes import Fail

_LONGEST_DELAY = 300
# Mistakes in code or data, and trouble with local files: the next attempt would meet them too.
_LASTING = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    ImportError,
    InvalidUpdateError,
    LookupError,
    MemoryError,
    NameError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def may_pass(error: Exception) -> bool:
    if isinstance(error, ConnectionError | TimeoutError | httpx.TransportError):
        return True
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    if isinstance(status, int):
        return status >= 500 or status in (408, 429)
    if type(error).__name__.endswith(("ConnectionError", "Timeout", "URLError", "gaierror")):
        return True  # HTTP libraries derive these from OSError
    return not isinstance(error, _LASTING)


def retry_delay(failure: Fail, earlier_failures: int, settings: Settings) -> float | None:
    """Seconds until the next attempt, or None if there is to be none."""
    policy = failure.policy
    most = policy.max_attempts if policy else settings.max_attempts
    if not failure.retryable or earlier_failures + 1 >= most:
        return None
    if policy is None:
        return backoff(earlier_failures, settings.retry_seconds, _LONGEST_DELAY)
    growth = policy.backoff_factor ** min(earlier_failures, 100)
    jitter = random.uniform(0, 1) if policy.jitter else 0
    return min(policy.max_interval, policy.initial_interval * growth) + jitter
