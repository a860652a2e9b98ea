"""An event made fit to store and publish: named, dated, redacted and cut."""

import os
import re
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json

from keryx.contracts.encoding import as_uuid, clip, dumps
from keryx.redaction import MASK, redact

# State keeps everything whole. Events are cut, so that each fits on Kafka.
_LONGEST_TEXT = 16_000
_LONGEST_OBJECT = 64_000
_FREE_FORM = frozenset(
    {"tool_name", "tool_args", "tool_output", "content", "error_message", "detail"}
    | {"escalation", "objective", "instructions", "reasoning", "finding"}
)
_SECRET_FIELD = re.compile(r"password|passwd|secret|api_?key|authorization|(^|_)token$", re.I)


def publishable(event: dict[str, Any]) -> dict[str, Any]:
    fields = {
        key: _bounded(value) if key in _FREE_FORM else value
        for key, value in event.items()
        if value is not None
    }
    return stamped(fields)


def stamped(event: dict[str, Any]) -> dict[str, Any]:
    """Enough for one that holds nothing from users, models or tools."""
    event["event_id"] = as_uuid(os.urandom(16).hex())
    event["timestamp"] = datetime.fromtimestamp(event["timestamp"], UTC)
    return event


def _bounded(value: Any) -> Any:
    if isinstance(value, str):
        return masked(value)
    try:
        shown = masked(from_json(dumps(value)))
    except ValueError:
        return {"omitted": "it nests too deep"}
    text = dumps(shown)
    return shown if len(text) <= _LONGEST_OBJECT else {"cut": clip(text, _LONGEST_TEXT)}


def masked(value: Any) -> Any:
    """Plain JSON data, with secrets taken out and long texts cut."""
    if isinstance(value, str):
        return clip(redact(value), _LONGEST_TEXT)
    if isinstance(value, list):
        return [masked(item) for item in value]
    if isinstance(value, dict):
        return {
            redact(key): MASK if _SECRET_FIELD.search(key) else masked(item)
            for key, item in value.items()
        }
    return value
