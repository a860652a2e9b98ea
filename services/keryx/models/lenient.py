"""Finds JSON in a model's text. It forgives only what leaves the meaning certain.

Prose, code fences, single quotes and trailing commas are forgiven. Nothing is ever completed.
"""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

_START = re.compile(r"""\{\s*["']|\[\s*["'{]""")
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[\[\]{}"']""", re.DOTALL)
_WORDS = {"true": True, "false": False, "null": None}


def values_in(text: str) -> Iterator[Any]:
    """Each outermost object or list."""
    position = 0
    while start := _START.search(text, position):
        if (end := end_of_value(text, start.start())) is None:
            return  # whatever follows is a part of something unfinished
        position = end
        try:
            yield loads(text[start.start() : end])
        except ValueError:
            continue


def end_of_value(text: str, start: int) -> int | None:
    """Just past the bracket that closes the one at `start`."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("'", '"'):
            return None
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            return token.end()
    return None


def loads(text: str) -> Any:
    """Raises ValueError."""
    try:
        try:
            return json.loads(text, strict=False, parse_constant=_refuse)
        except ValueError:
            return _literal(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError("not JSON") from None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Dict(keys=keys, values=values):
            return {str(_literal(k)): _literal(v) for k, v in zip(keys, values, strict=True)}
        case ast.List(elts=items):
            return [_literal(item) for item in items]
        case ast.Constant(value=str() as text):  # Python leaves JSON's surrogate pairs apart
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case ast.Constant(value=int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
    raise ValueError("not JSON")
