"""What to tell the model of a tool's exception."""

from keryx.contracts.errors import KeryxError
from keryx.redaction import redact


class ToolError(KeryxError):
    """A call is wrong, and the message tells the model what to write instead."""


def describe(error: BaseException) -> str:
    if isinstance(error, KeryxError):
        return redact(str(error))
    if isinstance(error, SystemExit):
        return redact(f"The tool exited with status {error.code}.")
    return redact(f"{type(error).__name__}: {error}".removesuffix(": "))
