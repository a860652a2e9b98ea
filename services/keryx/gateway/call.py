"""One caller's request for a chat completion, checked as far as the gateway relies on it."""

import math
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any

import orjson

from keryx.gateway.errors import invalid

PRIORITIES = ("high", "normal", "low")
_USUAL_MAX_WAIT = 300.0  # half of the openai client's timeout
_LONGEST_WAIT = 86_400.0
_CHARACTERS_A_TOKEN = 4
_MESSAGE_TOKENS = 4  # for its role and the template's marks
_MEDIA_TOKENS = 1500  # an image or a sound is not charged by its bytes
_PASSED_ON = {
    "X-Keryx-Purpose": re.compile(r"[\w-]{1,32}", re.ASCII),
    "traceparent": re.compile(r"[0-9a-f-]{55}"),
}


class Call:
    def __init__(self, raw: bytes, headers: Mapping[str, str]) -> None:
        self.body = body = _parse(raw)
        self.model: str = body["model"]
        self.streams = bool(body.get("stream"))
        self.wants_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        self.max_tokens = _count(body, "max_completion_tokens") or _count(body, "max_tokens")
        self.choices = _count(body, "n") or 1

        priority = headers.get("X-Keryx-Priority", "normal").strip().lower()
        if priority not in PRIORITIES:
            raise invalid(None, "X-Keryx-Priority must be high, normal or low.")
        self.lane = PRIORITIES.index(priority)
        max_wait = _amount(headers, "X-Keryx-Max-Wait")
        self.max_wait = _USUAL_MAX_WAIT if max_wait is None else min(max_wait, _LONGEST_WAIT)
        self.patience = self.max_wait  # what is left of it
        self.waited = min(_amount(headers, "X-Keryx-Waited") or 0.0, _LONGEST_WAIT)
        self.budget = _amount(headers, "X-Keryx-Budget-Usd", least=-math.inf)
        directives = headers.get("Cache-Control", "").lower()
        self.replaces_cached = "no-cache" in directives
        self.skips_cache = "no-store" in directives
        self.takes_fallback = headers.get("X-Keryx-Fallback", "").strip().lower() != "none"
        self.passed_on = {
            name: value
            for name, shape in _PASSED_ON.items()
            if (value := headers.get(name)) and shape.fullmatch(value)
        }

        # For a stream. Once anything is sent, no other answer may follow.
        self.send: Callable[[bytes], Awaitable[None]] | None = None
        self.has_begun = False

    @cached_property
    def prompt_tokens(self) -> int:
        """A guess. Only the provider has the tokenizer."""
        characters = tokens = 0
        for message in self.body["messages"]:
            content = message.get("content")
            for part in content if isinstance(content, list) else [content or ""]:
                text = part.get("text") if isinstance(part, dict) else part
                if isinstance(text, str):
                    characters += len(text)
                else:
                    tokens += _MEDIA_TOKENS
            if calls := message.get("tool_calls"):
                characters += len(encode(calls))
            tokens += _MESSAGE_TOKENS
        if tools := self.body.get("tools"):
            characters += len(encode(tools))
        return tokens + tokens_in(characters)


def tokens_in(characters: int) -> int:
    return math.ceil(characters / _CHARACTERS_A_TOKEN)


def encode(value: Any, option: int = 0) -> bytes:
    """A part of a request as JSON again."""
    try:
        return orjson.dumps(value, option=option)
    except orjson.JSONEncodeError:
        raise invalid(None, "The request is nested more than 250 deep.") from None


def _parse(raw: bytes) -> dict[str, Any]:
    try:
        body = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise invalid(None, f"The body is not JSON: {error}.", "invalid_json") from None
    if not isinstance(body, dict):
        raise invalid(None, "The body must be a JSON object.")
    if not isinstance(body.get("model"), str):
        raise invalid("model", "`model` must name one of the models at /v1/models.")
    messages = body.get("messages")
    if not (messages and isinstance(messages, list)):
        raise invalid("messages", "`messages` must be a list with at least one message.")
    for number, message in enumerate(messages):
        if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
            raise invalid(f"messages[{number}]", f"`messages[{number}]` must have a `role`.")
    if not isinstance(body.get("stream"), bool | None):
        raise invalid("stream", "`stream` must be true or false.")
    if not isinstance(body.get("stream_options"), dict | None):
        raise invalid("stream_options", "`stream_options` must be an object.")
    return body


def _count(body: dict[str, Any], name: str) -> int | None:
    value = body.get(name)
    if value is None:
        return None
    if type(value) not in (int, float) or value < 1 or value % 1:
        raise invalid(name, f"`{name}` must be a whole number, at least 1.")
    return int(min(value, 10**9))


def _amount(headers: Mapping[str, str], name: str, least: float = 0) -> float | None:
    if (text := headers.get(name)) is None:
        return None
    try:
        if (amount := float(text)) >= least:
            return amount
    except ValueError:
        pass
    raise invalid(None, f"{name} must be a number{', at least 0' if least == 0 else ''}.")
