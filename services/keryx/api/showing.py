"""Data of users, models and tools, made fit to show: plain, bounded and without secrets."""

from typing import Any

from pydantic_core import from_json

from keryx.contracts.encoding import dumps
from keryx.worker.publishable import masked

_MOST_ITEMS = 500
_LONGEST_LINE = 200


def shown(value: Any) -> Any:
    try:
        return masked(_shortened(from_json(dumps(value))))
    except ValueError:
        return {"omitted": "it nests too deep"}


def title_of(job: dict[str, Any]) -> str | None:
    """The start of a job's objective, or of its input."""
    asked = job["objective"] or job["input"]
    return None if asked is None else in_brief(asked)


def in_brief(value: Any) -> str:
    plain = shown(value)
    if isinstance(plain, dict):
        plain = ", ".join(f"{key}={dumps(item)}" for key, item in plain.items())
    return (plain if isinstance(plain, str) else dumps(plain))[:_LONGEST_LINE]


def _shortened(value: Any) -> Any:
    if not isinstance(value, list | dict):
        return value
    rest = f"{len(value) - _MOST_ITEMS:,} more" if len(value) > _MOST_ITEMS else None
    if isinstance(value, list):
        return [_shortened(item) for item in value[:_MOST_ITEMS]] + [f"… ({rest})"] * bool(rest)
    kept = {key: _shortened(value[key]) for key in list(value)[:_MOST_ITEMS]}
    return kept | ({"…": rest} if rest else {})
