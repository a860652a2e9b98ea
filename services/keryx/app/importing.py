"""Importing the user's code by file or by module name, with any failure as one line."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from keryx.contracts.errors import KeryxError, UsageError, did_you_mean
from keryx.redaction import redact


def import_source(source: str, folder: Path, roots: Sequence[Path] = ()) -> ModuleType:
    """A file under one of the `roots` is imported by its name from there."""
    try:
        if source.endswith(".py") or "/" in source:
            return _import_file(source, (folder / source).resolve(), roots)
        put_on_path(folder)
        return importlib.import_module(source)
    except KeryxError:
        raise
    except (Exception, SystemExit) as error:
        own = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        cause = redact(f"{type(error).__name__}: {error}")
        raise UsageError(f"Cannot load the app {source}{place}: {cause}") from None


def member(module: ModuleType, source: str, name: str) -> Any:
    if name not in vars(module):
        raise UsageError(f"{source} has no {name!r}.{did_you_mean(name, vars(module))}")
    return vars(module)[name]


def put_on_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _import_file(source: str, path: Path, roots: Sequence[Path]) -> ModuleType:
    """Stored state names its classes by module, so that name must not depend on where it lies."""
    if not path.is_file() or path.suffix != ".py":
        raise UsageError(f"There is no Python file {source}.")
    root = _root_of(path, roots)
    parts = path.relative_to(root).with_suffix("").parts
    name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    put_on_path(root)
    if len(parts) > 1:
        module = importlib.import_module(name)
    elif name in sys.modules:
        module = sys.modules[name]
    else:
        found = importlib.util.spec_from_file_location(name, path)
        assert found
        assert found.loader
        module = sys.modules[name] = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
    if Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise UsageError(f"{source} has the name of the module {name!r}. Rename the file.")
    return module


def _root_of(path: Path, roots: Sequence[Path]) -> Path:
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    for other in sorted((r for r in roots if root.is_relative_to(r)), reverse=True):
        if all(part.isidentifier() for part in path.relative_to(other).with_suffix("").parts):
            put_on_path(root)  # its siblings can still be imported by their plain names
            return other
    return root
