"""Where to cut a snapshot, so that the next job of its thread makes mostly the same pieces."""

from collections.abc import Iterator
from itertools import islice

import msgpack

_SHORTEST = 1024  # bytes
_LONGEST = 8192  # a longer value, such as a text that grows, is cut at even distances
_MOST_PARTS = 50_000  # each is a turn of a slow loop, and a list of vectors has millions
_DEEPEST = 4  # the snapshot, its values, one key's, and an item of that
_ARRAYS = frozenset((*range(0x90, 0xA0), 0xDC, 0xDD))
_MAPS = frozenset((*range(0x80, 0x90), 0xDE, 0xDF))


def cuts_in(snapshot: bytes) -> list[int]:
    """The end of each piece."""
    reader = msgpack.Unpacker(max_buffer_size=len(snapshot))
    reader.feed(snapshot)
    cuts, start = [0], 0
    for opens_a_key in islice(_parts(reader, snapshot, 0), _MOST_PARTS):
        end = reader.tell()
        if end - start > _LONGEST:
            cuts += range(start, end, _LONGEST)
        # Each key starts afresh, so that a change to one does not move the cuts in the next.
        if opens_a_key or end - cuts[-1] >= _SHORTEST:
            cuts.append(end)
        start = end
    return sorted({*cuts, *range(start, len(snapshot), _LONGEST), len(snapshot)} - {0})


def _parts(reader: msgpack.Unpacker, snapshot: bytes, depth: int) -> Iterator[bool]:
    kind = snapshot[reader.tell()]
    if depth < _DEEPEST and kind in _ARRAYS:
        count = reader.read_array_header()
    elif depth < _DEEPEST and kind in _MAPS:
        count = 2 * reader.read_map_header()
    else:
        count = 0
        reader.skip()
    yield depth == 2 and count > 0
    for _ in range(count):
        yield from _parts(reader, snapshot, depth + 1)
