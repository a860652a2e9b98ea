"""A `langgraph.json`, as LangGraph's own command line reads it."""

import json
import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from keryx.app.definition import App
from keryx.app.importing import import_source, member, put_on_path
from keryx.contracts.errors import UsageError, did_you_mean
from keryx.redaction import redact, register_environment

log = logging.getLogger("keryx")

_SERVERS_OWN = ("auth", "http", "checkpointer", "webhooks", "encryption", "ui")


class _Described(BaseModel):
    path: str


class _Store(BaseModel):
    index: dict[str, Any] | None = None
    ttl: Any = None


class _Config(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    graphs: dict[str, str | _Described] = Field(min_length=1)
    dependencies: list[str] | None = None
    env: str | dict[str, str | bool] | None = None
    store: _Store | None = None


def app_of_file(path: Path, only: str | None = None) -> App:
    config, folder = _read(path), path.resolve().parent
    _load_variables(config.env, folder)
    roots = _roots(folder, config.dependencies or [])
    for root in roots:
        put_on_path(root)
    if only and only not in config.graphs:
        raise UsageError(f"{path} has no graph {only!r}.{did_you_mean(only, config.graphs)}")

    def find(reference: str) -> Any:
        source, _, name = reference.strip().rpartition(":")
        if not source:
            raise UsageError(f"{path}: {reference!r} must be like ./agent.py:graph.")
        return member(import_source(source, folder, roots), source, name)

    graphs = {
        name: find(entry if isinstance(entry, str) else entry.path)
        for name, entry in config.graphs.items()
        if only in (None, name)
    }
    app = App(graphs=graphs)
    store = config.store or _Store()
    if index := store.index:
        embed = index.get("embed")
        try:
            own = find(embed) if isinstance(embed, str) and ".py:" in embed else embed
            indexed = InMemoryStore(index=index | {"embed": own})  # type: ignore[arg-type]
        except (ValueError, ImportError, TypeError) as error:
            raise UsageError(redact(f"{path}: store.index: {error}")) from None
        for program in app._programs.values():
            program.given_store = program.given_store or indexed
    unused = [key for key in _SERVERS_OWN if key in (config.model_extra or {})]
    if unused := unused + ["store.ttl"] * bool(store.ttl):
        log.warning("%s: keryx does not use %s.", path, ", ".join(unused))
    return app


def _read(path: Path) -> _Config:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, times in Counter(key for key, _ in pairs).most_common(1):
            if times > 1:
                raise UsageError(f"{path} has the key {key!r} twice.")
        return dict(pairs)

    try:
        return _Config.model_validate(
            json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
        )
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][:2]))
        why = f"{place}: {problem['msg']}" if place else "It must hold a JSON object"
        raise UsageError(f"{path}: {why}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}.") from None


def _load_variables(env: str | dict[str, str | bool] | None, folder: Path) -> None:
    """The process's own win. A missing file is usual, since it is kept out of images."""
    variables: dict[str, Any] = {}
    if isinstance(env, dict):
        variables = env
    elif env and (folder / env).is_file():
        try:
            variables = dotenv_values(folder / env, encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"Cannot read {folder / env} as UTF-8 text: {type(error).__name__}."
            ) from None
    for name, value in variables.items():
        if name.upper().startswith("KERYX_"):  # the settings were read before the app
            if name not in os.environ:
                log.warning("%s is not read from langgraph.json's env. Export it instead.", name)
        elif value is not None:
            try:
                os.environ.setdefault(name, value if isinstance(value, str) else json.dumps(value))
            except (ValueError, OSError):
                raise UsageError(f"The env of langgraph.json cannot set {name!r}.") from None
    register_environment()


def _roots(folder: Path, dependencies: list[str]) -> list[Path]:
    roots = [folder]
    for local in ((folder / name).resolve() for name in dependencies if name.startswith(".")):
        roots.append(local.parent if (local / "__init__.py").is_file() else local)
        if (local / "src").is_dir() and not (local / "src/__init__.py").exists():
            roots.append(local / "src")
    return roots
