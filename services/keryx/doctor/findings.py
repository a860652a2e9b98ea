"""What a check has to say."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from keryx.redaction import redact

Check = Literal[
    "settings",
    "app",
    "embedded",
    "postgres",
    "schema",
    "privileges",
    "kafka",
    "topics",
    "acls",
    "message_size",
    "workers",
    "offers",
    "partitions",
    "claims",
    "model",
    "gateway",
    "adapters",
    "monitor",
    "api",
]

ASK_ADMINISTRATOR = "`keryx migrate --print` lists what an administrator must provide."
_MOST_NAMES = 16


class Finding(NamedTuple):
    check: Check
    status: Literal["ok", "problem", "skipped"]
    message: str


def ok(check: Check, message: str) -> Finding:
    return Finding(check, "ok", redact(message))


def problem(check: Check, message: str) -> Finding:
    """The message says what is wrong, and then what to do."""
    return Finding(check, "problem", redact(message))


def skipped(check: Check, message: str) -> Finding:
    return Finding(check, "skipped", redact(message))


def listed(names: Iterable[str]) -> str:
    every = list(names)
    rest = len(every) - _MOST_NAMES
    return ", ".join(every[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
