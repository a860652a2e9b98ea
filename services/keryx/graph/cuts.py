"""Where to cut a snapshot, so that the next job of its thread makes mostly the same pieces."""

from collections.abc import Iterator

import msgpack

_SHORTEST = 1024  # bytes
_DEEPEST = 4  # the snapshot, its values, one key's, and an item of that
_ARRAYS = frozenset((*range(0x90, 0xA0), 0xDC, 0xDD))
_MAPS = frozenset((*range(0x80, 0x90), 0xDE, 0xDF))


def cuts_in(snapshot: bytes) -> list[int]:
    """The end of each piece."""
    reader = msgpack.Unpacker(max_buffer_size=len(snapshot))
    reader.feed(snapshot)
    cuts = [0]
    for opens_a_key in _parts(reader, snapshot, 0):
        # Each key starts afresh, so that a change to one does not move the cuts in the next.
        if opens_a_key or reader.tell() - cuts[-1] >= _SHORTEST:
            cuts.append(reader.tell())
    return sorted({*cuts[1:], len(snapshot)})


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
