"""A deep copy that is quick for what state is usually made of. Nodes and reducers get copies,
so that changing one in place cannot reach a retry, a sibling or the worker's cache."""

import copy
from typing import Any

from pydantic import BaseModel

_IMMUTABLE = frozenset((str, int, float, bool, bytes, type(None)))


def is_immutable(value: Any) -> bool:
    return type(value) in _IMMUTABLE


def isolated(value: Any) -> Any:
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is list:
        if _IMMUTABLE.issuperset(map(type, value)):
            return value.copy()
        return [isolated(item) for item in value]
    if kind is dict:
        return {key: v if type(v) in _IMMUTABLE else isolated(v) for key, v in value.items()}
    if isinstance(value, BaseModel) and not (
        value.__pydantic_extra__ or value.__pydantic_private__
    ):
        twin = value.__copy__()
        twin.__dict__.update(isolated(value.__dict__))
        return twin
    return copy.deepcopy(value)
