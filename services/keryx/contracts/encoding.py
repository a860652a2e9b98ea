"""JSON for the outside world. Writing never fails, so neither does recording a failure."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

_DEEPEST = 100
_CONTAINERS = (dict, list, tuple)
_UNREADABLE_NUMBER = b"0" * 4000  # JSON parsers refuse not many more digits
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def dumps(value: Any) -> str:
    """Models and dataclasses become objects, bytes base64, NaN null, anything else its repr."""
    try:
        if _is_readable(text := _write(value)):
            return text.decode()
    except ValueError:  # half a surrogate pair, or a cycle
        pass
    return _write(_repaired(value, ())).decode()


def as_uuid(digits: str) -> str:
    """32 hex digits as a UUID of version 8, the kind that may be made in any way."""
    return f"{digits[:8]}-{digits[8:12]}-8{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"


def whole_characters(text: str) -> str:
    """The text with each unpaired surrogate, which UTF-8 cannot carry, replaced by U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clip(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[:most]}… ({len(text) - most:,} more characters)"


def nests_deeper_than(value: Any, most: int) -> bool:
    level: list[Any] = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(most):
        if not level:
            break
        outer, level = level, []
        for container in outer:
            for item in container.values() if isinstance(container, dict) else container:
                if isinstance(item, _CONTAINERS):
                    level.append(item)
    return bool(level)


def _write(value: Any) -> bytes:
    return to_json(value, bytes_mode="base64", inf_nan_mode="null", fallback=repr)


def _is_readable(text: bytes) -> bool:
    half = len(_UNREADABLE_NUMBER) // 2
    if len(text) < 2 * half or b"00" not in text[::half].translate(_DIGITS_AS_ZEROS):
        return True  # so long a number would take in two neighbouring samples
    return _UNREADABLE_NUMBER not in text.translate(_DIGITS_AS_ZEROS)


def _repaired(value: Any, ancestors: tuple[int, ...]) -> Any:
    if isinstance(value, str):
        return whole_characters(value)
    if id(value) in ancestors or len(ancestors) > _DEEPEST:
        return "…"
    ancestors = (*ancestors, id(value))
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {whole_characters(str(k)): _repaired(v, ancestors) for k, v in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_repaired(item, ancestors) for item in value]
    try:
        text = _write(value)
    except ValueError:
        return whole_characters(repr(value))
    return text.decode() if isinstance(value, int) and not _is_readable(text) else value
