"""Which errors may pass, and when to try again. These only decide; the commit stores it."""

import random

from langgraph.errors import InvalidUpdateError

from keryx.outage import backoff
from keryx.passing import will_pass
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
    """An error of no known kind is given the benefit of the doubt."""
    known = will_pass(error)
    return not isinstance(error, _LASTING) if known is None else known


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
