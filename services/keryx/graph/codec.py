"""State as bytes, with its types kept: MessagePack, extended by the kinds of value below.

Nothing is pickled. Decoding builds only models, dataclasses, enums and named tuples, from their
fields. The extension codes are stored, so they never change.
"""

import dataclasses
import importlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cache, partial, reduce
from pathlib import Path, PosixPath, PurePosixPath
from typing import Any, NamedTuple, cast
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
from langgraph.types import Send
from pydantic import BaseModel


class UnstorableError(Exception):
    pass


class Tail(NamedTuple):
    """Stands for a list that starts with all of one that the reader has. Decoding joins them."""

    key: str
    kept: int
    items: list[Any]


Prefixes = Callable[[str, int], list[Any]]  # given a Tail's key and count

_FACTORIES: dict[str, Any] = {k.__name__: k for k in (list, dict, set, int, float, str)}


def _split_datetime(value: datetime) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone]


def _join_datetime(parts: list[Any]) -> datetime:
    value = datetime.fromisoformat(parts[0])
    return value.astimezone(ZoneInfo(parts[1])) if parts[1] else value


def _split_defaultdict(value: defaultdict[Any, Any]) -> list[Any]:
    if value.default_factory not in _FACTORIES.values():
        raise UnstorableError("a defaultdict whose factory is not a plain type")
    return [getattr(value.default_factory, "__name__", None), dict(value)]


# type: (code, to parts, from parts)
_PLAIN: dict[type, tuple[int, Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (1, list, tuple),
    set: (2, list, set),
    frozenset: (3, list, frozenset),
    int: (4, hex, lambda text: int(text, 16)),  # past 64 bits
    Send: (5, lambda v: [v.node, v.arg, v.timeout], lambda p: Send(p[0], p[1], timeout=p[2])),
    datetime: (6, _split_datetime, _join_datetime),
    date: (7, date.isoformat, date.fromisoformat),
    time: (8, time.isoformat, time.fromisoformat),
    timedelta: (9, lambda v: [v.days, v.seconds, v.microseconds], lambda p: timedelta(*p)),
    Decimal: (10, str, Decimal),
    Fraction: (11, str, Fraction),
    complex: (12, lambda v: [v.real, v.imag], lambda p: complex(*p)),
    UUID: (13, str, UUID),
    PosixPath: (14, str, Path),
    PurePosixPath: (15, str, PurePosixPath),
    deque: (16, lambda v: [list(v), v.maxlen], lambda p: deque(*p)),
    OrderedDict: (17, dict, OrderedDict),
    Counter: (18, dict, Counter),
    defaultdict: (19, _split_defaultdict, lambda p: defaultdict(_FACTORIES[p[0]], p[1])),
    range: (20, lambda v: [v.start, v.stop, v.step], lambda p: range(*p)),
    Tail: (21, list, Tail._make),
}
_FROM_PARTS = {code: join for code, _, join in _PLAIN.values()}
_MODEL, _DATACLASS, _ENUM, _NAMED_TUPLE = range(64, 68)
_unpack = partial(msgpack.unpackb, strict_map_key=False, unicode_errors="surrogatepass")


def encode(value: Any) -> bytes:
    try:
        return _pack(value)
    except (RecursionError, ValueError) as error:
        raise UnstorableError(f"a value that contains itself or nests too deep ({error})") from None


def decode(data: bytes, prefixes: Prefixes | None = None) -> Any:
    return decoder(prefixes)(data)


def decoder(prefixes: Prefixes | None) -> Callable[[bytes], Any]:
    return partial(_unpack, ext_hook=partial(_rebuild, prefixes))


def decode_plainly(data: bytes) -> Any:
    """For a process that lacks the app's classes: their instances come back as their fields."""
    return _unpack(data, ext_hook=_fields_of)


def _fields_of(code: int, data: bytes) -> Any:
    parts = decode_plainly(data)
    if code in _FROM_PARTS:
        with suppress(TypeError):  # a set of instances, say
            return _FROM_PARTS[code](parts)
        return parts
    return tuple(parts[1]) if code == _NAMED_TUPLE else parts[1]


def _pack(value: Any) -> bytes:
    return msgpack.packb(value, default=_extend, strict_types=True, unicode_errors="surrogatepass")


def _extend(value: Any) -> msgpack.ExtType:
    kind: type = type(value)
    if kind in _PLAIN:
        code, split, _ = _PLAIN[kind]
        return msgpack.ExtType(code, _pack(split(value)))
    parts: list[Any]
    if isinstance(value, BaseModel):
        code = _MODEL
        fields = {k: v for k, v in vars(value).items() if k in value.__pydantic_fields__}
        parts = [
            fields | (value.model_extra or {}),
            sorted(value.model_fields_set),
            value.__pydantic_private__,
        ]
    elif isinstance(value, Enum):
        code, parts = _ENUM, [value.value]
    elif dataclasses.is_dataclass(kind):
        code, parts = (
            _DATACLASS,
            [{f.name: getattr(value, f.name) for f in dataclasses.fields(kind)}],
        )
    elif isinstance(value, tuple) and hasattr(kind, "_fields"):
        code, parts = _NAMED_TUPLE, [list(value)]
    elif isinstance(value, str):  # libraries mark text with subclasses, as in a message's `.text`
        return str.__str__(value)  # type: ignore[return-value]
    else:
        raise UnstorableError(f"a {kind.__module__}.{kind.__qualname__}")
    return msgpack.ExtType(code, _pack([_name_of(kind), *parts]))


def _rebuild(prefixes: Prefixes | None, code: int, data: bytes) -> Any:
    parts = decode(data, prefixes)
    if code in _FROM_PARTS:
        value = _FROM_PARTS[code](parts)
        if prefixes and type(value) is Tail:
            return prefixes(value.key, value.kept) + value.items
        return value
    kind = _class_named(parts[0])
    if code == _MODEL and issubclass(kind, BaseModel):
        model = kind.model_construct(_fields_set=set(parts[2]), **parts[1])
        if parts[3]:
            object.__setattr__(model, "__pydantic_private__", parts[3])
        return model
    if code == _ENUM and issubclass(kind, Enum):
        return kind(parts[1])
    if code == _DATACLASS and dataclasses.is_dataclass(kind):
        instance: object = object.__new__(cast(type, kind))
        for name, value in parts[1].items():
            object.__setattr__(instance, name, value)
        return instance
    if code == _NAMED_TUPLE and issubclass(kind, tuple):
        return tuple.__new__(kind, parts[1])
    raise UnstorableError(f"{parts[0]}, which is no longer the kind of class that it was")


@cache
def _name_of(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    try:
        if _class_named(name) is kind:
            return name
    except UnstorableError:
        pass
    raise UnstorableError(
        f"a {kind.__qualname__}, whose class is not defined at a module's top level"
    )


@cache
def _class_named(name: str) -> Any:
    module, _, path = name.partition(":")
    try:
        return reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        raise UnstorableError(f"{name}, a class that this worker cannot import") from None
