"""What a tool's exception means: what to tell the model, and whether it may pass."""

from keryx.contracts.errors import KeryxError
from keryx.redaction import redact
from keryx.runtime import StepError

# By name, so that httpx, its fork httpx2, openai and requests count without being imported.
_PASSING_CLASSES = {"TransportError", "APIConnectionError", "ConnectionError", "Timeout"}


class ToolError(KeryxError):
    """A call is wrong, and the message tells the model what to write instead."""


def describe(error: BaseException) -> str:
    if isinstance(error, KeryxError):
        return redact(str(error))
    if isinstance(error, SystemExit):
        return redact(f"The tool exited with status {error.code}.")
    return redact(f"{type(error).__name__}: {error}".removesuffix(": "))


def may_pass(error: BaseException) -> bool:
    """Whether the same call could succeed a little later."""
    if isinstance(error, StepError):
        return error.retryable
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    if isinstance(getattr(error, "reason", None), ConnectionError | TimeoutError):  # urllib
        return True
    if any(kind.__name__ in _PASSING_CLASSES for kind in type(error).__mro__):
        return True
    statuses = (
        getattr(holder, name, None)
        for holder in (error, getattr(error, "response", None))
        for name in ("status_code", "status")
    )
    return any(isinstance(code, int) and (code == 429 or 500 <= code < 600) for code in statuses)
