"""Errors whose message is written for the person who will read it."""

from collections.abc import Iterable
from difflib import get_close_matches


class KeryxError(Exception):
    """Something went wrong, and the message says what and what to do next."""


class UsageError(KeryxError):
    """A setting, app, argument or message is wrong."""


class UnreachableError(KeryxError):
    """A server cannot be reached."""


class NotFoundError(KeryxError):
    """No job or dead letter has that id."""


class RefusedError(KeryxError):
    """The request does not fit the job's present state."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A hint to append to an error message, or nothing."""
    nearest = get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
