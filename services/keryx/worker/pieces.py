"""A job's output as pieces of JSON, cut so that a thread's next job makes mostly the same cuts.

Each job of a thread outputs the whole conversation, and the store keeps an equal piece once.
"""

from collections.abc import Iterator
from typing import Any

from keryx.contracts.encoding import dumps

_SHORTEST, _LONGEST = 512, 8192  # characters
_DEEPEST = 3


def in_pieces(output: Any) -> list[str]:
    if not isinstance(output, dict):
        return list(_joined(_parts(output, 0)))
    pieces = ["{"]
    for place, (key, value) in enumerate(output.items()):
        # Each key starts afresh, so that a change to one does not move the cuts in the next.
        pieces += [_label(place, key), *_joined(_parts(value, 1))]
    return [*pieces, "}"]


def _label(place: int, key: Any) -> str:
    return ("," if place else "") + dumps({key: 0})[1:-2]


def _parts(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict) and depth < _DEEPEST:
        yield "{"
        for place, (key, item) in enumerate(value.items()):
            yield _label(place, key)
            yield from _parts(item, depth + 1)
        yield "}"
    elif isinstance(value, list) and depth < _DEEPEST:
        yield "["
        for place, item in enumerate(value):
            yield "," if place else ""
            yield from _parts(item, depth + 1)
        yield "]"
    else:
        text = dumps(value)
        yield from (text[start : start + _LONGEST] for start in range(0, len(text), _LONGEST))


def _joined(parts: Iterator[str]) -> Iterator[str]:
    piece = ""
    for part in parts:
        piece += part
        if len(piece) >= _SHORTEST:
            yield piece
            piece = ""
    yield piece
