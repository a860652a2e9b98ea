"""The little that the windows need to know of an event."""

import base64
import hashlib
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from keryx.contracts.encoding import clip
from keryx.contracts.events import SCHEMA_VERSION
from keryx.redaction import redact

Kind = Literal["tool", "model", "detector"]
DIGEST_LENGTH = 12
MOST_IN_A_BATCH = 200  # so that the longest names and messages still fit in one Kafka message
_LONGEST_TEXT = 200
_CLOCK_SKEW_SECONDS = 300

_Tokens = Annotated[int, Field(ge=0, le=10**12)]
_Dollars = Annotated[float, Field(ge=0, le=10**12)]


class Signal(BaseModel):
    id: str = Field(min_length=DIGEST_LENGTH, max_length=DIGEST_LENGTH)
    at: float = Field(allow_inf_nan=False)
    kind: Kind
    subject: str
    job: str
    trouble: Literal["warn", "critical"] | None = None
    message: str | None = None
    tokens: _Tokens = 0
    usd: _Dollars = 0


class Batch(BaseModel):
    """A value on the signals topic."""

    schema_version: str
    signals: list[Signal]

    @classmethod
    def encode(cls, signals: list[Signal]) -> bytes:
        batch = cls(schema_version=SCHEMA_VERSION, signals=signals)
        return batch.model_dump_json(exclude_defaults=True).encode()


class MalformedError(ValueError):
    """The message says what is wrong with the event, and quotes none of it."""


class _Finding(BaseModel):
    detector: str
    severity: str | None = None
    message: str | None = None


class _Event(BaseModel):
    """More lenient than `Event`, so that newer releases and other tracers can be read."""

    session_id: str
    type: str
    event_id: str | None = None
    timestamp: datetime | None = None
    status: str | None = None
    tool_name: str | None = None
    model: str | None = None
    prompt_tokens: Annotated[int, Field(ge=0, le=10**9)] | None = None
    completion_tokens: Annotated[int, Field(ge=0, le=10**9)] | None = None
    usd: _Dollars | None = None
    cache: str | None = None
    replayed: bool | None = None
    error_message: str | None = None
    finding: _Finding | None = None


def digest(text: str) -> str:
    return base64.b64encode(hashlib.blake2b(text.encode(), digest_size=9).digest()).decode()


def signal_in(value: bytes | None, place: str, sent_at: float, now: float) -> Signal | None:
    """`place` and `sent_at` are the Kafka record's, and stand in for a missing id and time."""
    try:
        event = _Event.model_validate_json(value or b"")
    except ValidationError as error:
        problem = error.errors()[0]
        raise MalformedError(": ".join([*map(str, problem["loc"]), problem["msg"]])) from None

    kind: Kind
    trouble: Literal["warn", "critical"] | None = "critical" if event.status == "failed" else None
    message, tokens, usd = event.error_message, 0, 0.0
    if event.type == "error" and event.finding:
        kind, subject, message = "detector", event.finding.detector, event.finding.message
        trouble = "critical" if event.finding.severity == "critical" else "warn"
    elif event.status == "skipped" or event.replayed:  # rejected, put off, or read from a record
        return None
    elif event.type == "tool_result" and event.tool_name:
        kind, subject = "tool", event.tool_name
    elif event.type == "llm_response":
        kind, subject = "model", event.model or "unknown"
        if not event.cache:  # an answer from the gateway's cache spent nothing
            tokens = (event.prompt_tokens or 0) + (event.completion_tokens or 0)
            usd = event.usd or 0
    else:
        return None

    stamp = event.timestamp
    at = stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp() if stamp else sent_at
    if at > now + _CLOCK_SKEW_SECONDS:
        raise MalformedError("timestamp: It is in the future")
    return Signal(
        id=digest(f"{event.session_id} {event.event_id or place}"),
        at=at,
        kind=kind,
        subject=_short(subject),
        job=clip(event.session_id, _LONGEST_TEXT),
        trouble=trouble,
        message=_short(message) if trouble and message else None,
        tokens=tokens,
        usd=usd,
    )


def _short(text: str) -> str:
    return clip(redact(text), _LONGEST_TEXT)
