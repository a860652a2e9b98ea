"""A plan step's tool calls and their results, as messages that fit a budget."""

from collections.abc import Mapping, Sequence
from json import dumps
from typing import Any

from keryx.agent.prompting import excerpt, share, tokens_in
from keryx.agent.state import Output, Round
from keryx.models import Message

_FRAME_TOKENS = 30  # the tags and names round one call and its result
_LEAST_ROOM = 200  # with less, an older round is left out rather than shredded


def transcript(
    rounds: Sequence[Round], outputs: Sequence[Output], tokens: int
) -> tuple[list[Message], int]:
    """The newest rounds that fit, and how many do not. A call stays or goes with its result."""
    texts = {output["call_id"]: output["text"] for output in outputs}
    messages: list[Message] = []
    for shown, past in enumerate(reversed(rounds)):
        if shown and tokens < _LEAST_ROOM:
            return messages, len(rounds) - shown
        # The newest round leaves some room, so that the model still sees what it has tried.
        room = tokens if shown or len(rounds) == 1 else tokens * 3 // 4
        written, size = _round(past, texts, room)
        if shown and size > tokens:
            return messages, len(rounds) - shown
        messages[:0] = written
        tokens -= size
    return messages, 0


def _round(past: Round, texts: Mapping[str, str], tokens: int) -> tuple[list[Message], int]:
    calls = past["calls"]
    text = excerpt(past["text"], tokens // 10)
    arguments = [_arguments(c["arguments"], share(tokens // 3, len(calls), 20)) for c in calls]
    size = tokens_in(text) + sum(map(tokens_in, arguments)) + _FRAME_TOKENS * len(calls)

    # Short results go first, so that the room which they do not need passes to the long ones.
    results: dict[str, str] = {}
    for id in sorted((call["id"] for call in calls), key=lambda id: len(texts[id])):
        room = max((tokens - size) // (len(calls) - len(results)), 30)
        results[id] = excerpt(texts[id], room) or "(empty)"
        size += tokens_in(results[id])

    asked = [
        {"id": c["id"], "type": "function", "function": {"name": c["tool"], "arguments": written}}
        for c, written in zip(calls, arguments, strict=True)
    ]
    return [
        {"role": "assistant", "content": text, "tool_calls": asked},
        *({"role": "tool", "tool_call_id": c["id"], "content": results[c["id"]]} for c in calls),
    ], size


def _arguments(arguments: dict[str, Any], tokens: int) -> str:
    """Always a JSON object, since servers parse the calls that they are shown."""
    whole = dumps(arguments, ensure_ascii=False)
    if tokens_in(whole) <= tokens:
        return whole
    each = max(tokens // len(arguments), 20)
    shortened = {}
    for name, value in arguments.items():
        written = value if isinstance(value, str) else dumps(value, ensure_ascii=False)
        shortened[name] = value if tokens_in(written) <= each else excerpt(written, each)
    return dumps(shortened, ensure_ascii=False)
