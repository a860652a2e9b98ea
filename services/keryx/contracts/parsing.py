"""Bytes from `keryx.jobs` or a job file become a message, or a rejection that names the cause."""

import codecs
import json
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, from_json

from keryx.contracts.encoding import clip, nests_deeper_than
from keryx.contracts.errors import UsageError, did_you_mean
from keryx.contracts.messages import Budget, Cancel, Decision, Job, Name, Resume, Retry
from keryx.contracts.reruns import RerunJob

_KINDS: dict[str, type[Job | Decision]] = {
    "job": Job,
    "resume": Resume,
    "cancel": Cancel,
    "retry": Retry,
}
_NAME: TypeAdapter[str] = TypeAdapter(Name)
_MOST_PROBLEMS = 5


class RejectedMessageError(UsageError):
    def __init__(self, code: str, message: str, data: Any = None) -> None:
        super().__init__(message)
        fields = data if isinstance(data, dict) else {}
        self.code = code
        self.id = _usable_id(fields)
        self.is_job = fields.get("type") not in ("resume", "cancel", "retry")
        metadata = fields.get("metadata")
        echoable = isinstance(metadata, dict) and code not in ("too_large", "too_deep")
        self.metadata = metadata if echoable else {}


def parse_message(raw: bytes | None, *, max_bytes: int, max_nesting: int) -> Job | Decision:
    return validate_message(read_json(raw, max_bytes=max_bytes, max_nesting=max_nesting))


def read_json(raw: bytes | None, *, max_bytes: int, max_nesting: int) -> dict[str, Any]:
    if not raw:
        raise RejectedMessageError("empty", "The message has a null or empty value.")
    raw = raw.removeprefix(codecs.BOM_UTF8)
    if len(raw) > max_bytes:
        message = (
            f"The message is too large: {len(raw):,} bytes, and KERYX_MAX_JOB_BYTES is "
            f"{max_bytes:,}. Send a reference to the data instead."
        )
        raise RejectedMessageError("too_large", message, _readable_part(raw))
    if raw[0] == 0 and len(raw) > 5:
        message = (
            "The message starts with a zero byte, as Schema Registry framing does. "
            "Send plain JSON, with a string or byte serializer."
        )
        raise RejectedMessageError("schema_registry_framing", message)
    too_deep = f"The message's JSON nesting is deeper than KERYX_MAX_NESTING ({max_nesting})."
    try:
        data = from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise RejectedMessageError("too_deep", too_deep, _readable_part(raw)) from None
        raise RejectedMessageError("not_json", f"The message is not JSON: {error}.") from None
    if nests_deeper_than(data, max_nesting):
        raise RejectedMessageError("too_deep", too_deep, data)
    if not isinstance(data, dict):
        message = f"The message must be a JSON object, not {clip(raw.decode().strip(), 40)}."
        raise RejectedMessageError("invalid", message)
    try:
        json.dumps(data, allow_nan=False)
    except ValueError:  # 1e999 is JSON, and would silently become infinity
        message = "The message holds a number that is too large."
        raise RejectedMessageError("invalid", message, data) from None
    return data


def validate_message(data: dict[str, Any]) -> Job | Decision:
    kind = "job" if data.get("type") is None else clip(str(data["type"]), 40)
    if kind not in _KINDS:
        message = f"type: {kind!r} is not one of {', '.join(_KINDS)}.{did_you_mean(kind, _KINDS)}"
        raise RejectedMessageError("invalid", message, data | {"type": "retry"})
    try:
        return _KINDS[kind].model_validate(_without_twin_id(data))
    except ValidationError as error:
        problems = [_describe(e, _KINDS[kind]) for e in error.errors()[:_MOST_PROBLEMS]]
        raise RejectedMessageError("invalid", " ".join(problems), data) from None


def read_job(request: str) -> Job:
    """A job that was accepted earlier."""
    data = _without_twin_id(from_json(request))
    return (RerunJob if "rerun" in data else Job).model_validate(data)


def _without_twin_id(data: dict[str, Any]) -> dict[str, Any]:
    if data.get("task_id") == data.get("id"):
        return {key: value for key, value in data.items() if key != "task_id"}
    return data


def _describe(problem: ErrorDetails, model: type[Job | Decision]) -> str:
    place = clip(".".join(map(str, problem["loc"])), 80)
    if problem["type"] == "extra_forbidden":
        if place == "task_id":
            return "task_id: differs from id. Send one of them."
        known = Budget.model_fields if len(problem["loc"]) > 1 else model.model_fields
        hint = did_you_mean(clip(str(problem["loc"][-1]), 80), known)
        return f"{place!r} is not a known field.{hint or ' Put your own fields under metadata.'}"
    if place == "schema_version":
        return 'schema_version: this keryx reads "1.0" and later 1.x versions, given as text.'
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}." if place else f"{message[0].upper()}{message[1:]}."


def _readable_part(raw: bytes) -> Any:
    """Enough of a refused message to find its id, so that its sender can be told."""
    for part in (raw, raw[:200]):  # the second is too short to nest past the parser's limit
        try:
            return from_json(part, allow_partial=True)
        except ValueError:
            continue
    return None


def _usable_id(fields: dict[str, Any]) -> str | None:
    try:
        return _NAME.validate_python(fields.get("id") or fields.get("task_id"), strict=True)
    except ValidationError:
        return None
