"""JSON for the outside world. Writing never fails, so neither does recording a failure."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

_DEEPEST = 100
_UNREADABLE_NUMBER = re.compile(r"(?<!\d)\d{4000}")  # JSON parsers refuse not much more


def dumps(value: Any) -> str:
    """Models and dataclasses become objects, bytes base64, NaN null, anything else its repr."""
    try:
        text = _write(value)
        if len(text) < 4000 or not _UNREADABLE_NUMBER.search(text):
            return text
    except ValueError:  # half a surrogate pair, or a cycle
        pass
    return _write(_repaired(value, ()))


def whole_characters(text: str) -> str:
    """The text with each unpaired surrogate, which UTF-8 cannot carry, replaced by U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clip(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[:most]}… ({len(text) - most:,} more characters)"


def nests_deeper_than(value: Any, most: int) -> bool:
    level = [value]
    for _ in range(most + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        if not containers:
            return False
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    return True


def _write(value: Any) -> str:
    return to_json(value, bytes_mode="base64", inf_nan_mode="null", fallback=repr).decode()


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
    return text if isinstance(value, int) and _UNREADABLE_NUMBER.search(text) else value
