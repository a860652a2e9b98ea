"""An attempt's part of the flight record, as it is stored and published."""

import os
import re
import time
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json

from keryx.contracts.encoding import as_uuid, clip, dumps
from keryx.contracts.events import SCHEMA_VERSION
from keryx.redaction import MASK, redact
from keryx.worker.attempt import Attempt

# State keeps everything whole. Events are cut, so that each fits on Kafka.
_LONGEST_TEXT = 16_000
_LONGEST_OBJECT = 64_000
_FREE_FORM = ("tool_name", "tool_args", "tool_output", "content", "error_message", "detail")
_SECRET_FIELD = re.compile(r"password|passwd|secret|api_?key|authorization|(^|_)token$", re.I)


def flight_record(
    attempt: Attempt, worker: str, ending: dict[str, Any], is_late: bool
) -> str | None:
    claim, step = attempt.claim, attempt.step
    failed = ending["status"] == "failed"
    if not claim.is_node and not failed:
        return None
    now = time.time()
    opening = {"type": "step_start", "timestamp": attempt.started, "status": "running"}
    about = {"node": claim.node, "role": claim.role, "attempt": claim.attempt}
    events = [] if is_late else [opening | about | {"worker": worker}]
    if step:
        events += step.events
        step.events = []  # a late result adds only what happened since
    if failed:
        events.append(ending | about | {"type": "error", "timestamp": now, "outcome": None})
    duration = round((now - attempt.started) * 1000, 1)
    closing = {"type": "step_end", "timestamp": now, "node": claim.node, "duration_ms": duration}
    events.append(closing | {"detail": (step and step.detail) or None} | ending)
    common = {
        "schema_version": SCHEMA_VERSION,
        "session_id": claim.job_id,
        "step_id": f"step-{claim.seq}",
        "step_index": claim.seq,
    }
    return "\n".join(dumps(common | _publishable(event)) for event in events)


def _publishable(event: dict[str, Any]) -> dict[str, Any]:
    fields = {
        key: _bounded(value) if key in _FREE_FORM else value
        for key, value in event.items()
        if value is not None
    }
    fields["event_id"] = as_uuid(os.urandom(16).hex())
    fields["timestamp"] = datetime.fromtimestamp(event["timestamp"], UTC)
    return fields


def _bounded(value: Any) -> Any:
    if isinstance(value, str):
        return _masked(value)
    try:
        masked = _masked(from_json(dumps(value)))
    except ValueError:
        return {"omitted": "it nests too deep"}
    text = dumps(masked)
    return masked if len(text) <= _LONGEST_OBJECT else {"cut": clip(text, _LONGEST_TEXT)}


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return clip(redact(value), _LONGEST_TEXT)
    if isinstance(value, list):
        return [_masked(item) for item in value]
    if isinstance(value, dict):
        return {
            redact(key): MASK if _SECRET_FIELD.search(key) else _masked(item)
            for key, item in value.items()
        }
    return value
