"""The SQL files beside this module, made ready for one schema."""

import re
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.resources import files
from typing import Any

Rows = Callable[..., Awaitable[list[tuple[Any, ...]]]]  # runs a named query

# Functions carry their own search path, because a pooler does not keep a session's. Tables start
# empty and plans are cached, so the planner must be kept from learning to scan them.
_FUNCTION_SETTINGS = (
    "SET search_path = {schema}, pg_temp SET enable_seqscan = off SET jit = off "
    "SET plan_cache_mode = force_generic_plan"
)


def read_folder(folder: str, schema: str) -> dict[str, str]:
    """Each file's SQL by its name, in name order."""
    found = sorted((files("keryx.store") / folder).iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".sql"): file.read_text("utf-8")
        .replace("{settings}", _FUNCTION_SETTINGS)
        .replace("{schema}", quoted(schema))
        for file in found
        if file.name.endswith(".sql")
    }


@cache
def named_queries(schema: str) -> dict[str, bytes]:
    text = "\n".join(read_folder("queries", schema).values())
    parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)[1:]
    return {name: sql.strip().encode() for name, sql in zip(parts[::2], parts[1::2], strict=True)}


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'
