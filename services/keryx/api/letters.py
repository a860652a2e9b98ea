"""Dead letters. A letter's bytes may hold a job's `context`, so they are never returned whole."""

import base64
import re
from datetime import datetime
from difflib import get_close_matches
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Body, Path, Query
from pydantic import Field
from pydantic_core import from_json

from keryx.api.backend import Cursor, Limit, Served
from keryx.api.showing import shown
from keryx.api.steering import Outcome
from keryx.contracts.encoding import dumps
from keryx.contracts.errors import UsageError
from keryx.contracts.messages import DeadLetter, Failure, LetterKind, Outbound
from keryx.redaction import MASK
from keryx.store import browsing

router = APIRouter(tags=["dead letters"])

LetterId = Annotated[int, Path(ge=0, le=browsing.NEWEST)]
_CONTEXT = re.compile(r"context", re.IGNORECASE)
_CONTEXT_KEY = re.compile(r'"context\\*"\s*:', re.IGNORECASE)  # also in JSON inside a string
_LEFT_OUT = re.compile(rf'{re.escape(MASK)}|… \([\d,]+ more[a-z ]*\)|"…":"[\d,]+ more"')


class Letter(Outbound):
    letter_id: int
    kind: LetterKind
    id: str | None = Field(description="The job's id, if the message had a usable one.")
    reason: Failure
    source: str | None
    timestamp: datetime
    redriven_at: datetime | None


class OpenedLetter(Letter):
    message: Any = Field(description="As an object if it is one, else as text. Secrets are masked.")
    has_context: bool = Field(description="Whether its `context` was left out.")
    is_whole: bool = Field(description="False if anything else was masked or cut.")


class LetterPage(Outbound):
    letters: list[Letter]
    next: int | None


@router.get("/dead-letters")
async def list_dead_letters(
    served: Served,
    kind: Annotated[list[LetterKind] | None, Query()] = None,
    redriven: Annotated[bool, Query(description="Includes those that were dealt with.")] = False,
    cursor: Cursor = browsing.NEWEST,
    limit: Limit = 50,
) -> LetterPage:
    """The newest first."""
    kinds = kind or get_args(LetterKind)
    rows, after = await browsing.letters(served.database, kinds, redriven, cursor, limit)
    return LetterPage(letters=[Letter(**row) for row in rows], next=after)


@router.get("/dead-letters/{letter_id}")
async def read_dead_letter(served: Served, letter_id: LetterId) -> OpenedLetter:
    """With the message that was rejected."""
    letter = await served.client.dead_letter(letter_id)
    message = _message_of(letter)
    if isinstance(message, dict):
        rest: Any = {key: value for key, value in message.items() if key != "context"}
        has_context, is_cut = len(rest) < len(message), False
    else:  # where a context ends in broken or wrapped JSON cannot be known
        rest, *withheld = _CONTEXT.split(message, maxsplit=1)
        has_context = is_cut = bool(withheld)
    visible = shown(rest)
    return OpenedLetter(
        **dict(letter),
        message=visible if message != "" else None,
        has_context=has_context,
        is_whole=visible == rest and not is_cut,
    )


@router.post("/dead-letters/{letter_id}/redrive")
async def redrive_dead_letter(
    served: Served,
    letter_id: LetterId,
    corrected: Annotated[
        dict[str, Any] | None,
        Body(description="Sent in the message's place. It keeps the old `context` if it has none."),
    ] = None,
) -> Outcome:
    """Retry a failed job, or send a rejected message again, as it was or corrected."""
    if not corrected:
        await served.client.redrive(letter_id)
        return Outcome()
    original = _message_of(await served.client.dead_letter(letter_id))
    for mark in _LEFT_OUT.findall(dumps(corrected)):
        if mark not in dumps(original):
            raise UsageError(f"The message still says {mark!r}. Put the real value in its place.")
    if isinstance(original, dict) and "context" in original:
        corrected.setdefault("context", original["context"])
    await served.client.redrive(letter_id, dumps(corrected).encode())
    return Outcome()


def _message_of(letter: DeadLetter) -> dict[str, Any] | str:
    # Without its zero bytes, UTF-16 can be read too.
    payload = base64.b64decode(letter.payload_base64 or "").replace(b"\0", b"")
    text = payload.decode("utf-8-sig", "replace")
    try:
        message = from_json(text, allow_inf_nan=False)
    except ValueError:
        return text
    if not isinstance(message, dict):
        return text
    # A mistyped `context` may be why it was rejected, and is no less private.
    objects = [key for key, value in message.items() if isinstance(value, dict)]
    if "context" not in message and (slips := get_close_matches("context", objects, 1, 0.7)):
        message["context"] = message.pop(slips[0])
    return dumps(message) if _is_an_envelope(message) else message


def _is_an_envelope(message: dict[str, Any]) -> bool:
    """Whether it has a `context` out of place. In the sender's own data, that is any other key."""
    own = {"context", "objective", "input", "metadata"}
    if message.get("type") == "resume":
        own.add("value")
    rest = {key: value for key, value in message.items() if key not in own}
    return bool(_CONTEXT_KEY.search(dumps(rest)))
