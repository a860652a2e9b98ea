"""Read-only file tools, confined to the working folder."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field

from keryx.contracts.errors import did_you_mean
from keryx.runtime import running_step
from keryx.settings import Settings
from keryx.tools.definition import tool
from keryx.tools.errors import ToolError

_PAGE_BYTES = 6000  # a page of prose is shown to the model whole
_MOST_ENTRIES = 200


@tool(idempotent=True)
def read_file(path: str, offset: Annotated[int, Field(ge=0)] = 0) -> str:
    """Read a text file.

    Args:
        path: The file's whole path, as it was given.
        offset: Leave it out, unless told to go on in a long file.
    """
    with _explained(path):
        target = _confined(path)
        if target.is_dir():
            raise ToolError(f"{path!r} is a folder. Call list_files to see what it holds.")
        if not target.is_file():  # opening a pipe would block
            raise ToolError(f"{path!r} is not a regular file. Read another.")
        size = target.stat().st_size
        if offset > size:
            raise ToolError(f"{path!r} has only {size} bytes. Leave offset out.")
        with target.open("rb") as file:
            file.seek(offset)
            page = file.read(_PAGE_BYTES)
    if b"\0" in page:
        raise ToolError(f"{path!r} is a binary file. Only UTF-8 text can be read.")
    end = offset + len(page)
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(page, final=end >= size).removeprefix("\ufeff")
    if end >= size:
        return text or "(There is no text.)"
    end -= len(decoder.getstate()[0])  # a character that the page's edge splits
    return f"{text}\n({size - end} more bytes. To go on, call read_file with offset {end}.)"


@tool(idempotent=True)
def list_files(path: str = ".") -> str:
    """List the files in a folder.

    Args:
        path: Relative to the working folder.
    """
    with _explained(path):
        folder = _confined(path)
        if not folder.is_dir():
            raise ToolError(f"{path!r} is a file. Call read_file to read it.")
        names = _entries(folder)
    if len(names) > _MOST_ENTRIES:
        names[_MOST_ENTRIES:] = [f"({len(names) - _MOST_ENTRIES} more)"]
    return "\n".join(names) or "(The folder is empty.)"


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or "not a valid path"
        raise ToolError(f"{path!r} cannot be read: {why}. Try another path.") from None


def _confined(path: str) -> Path:
    """The real place of something that exists and may be read."""
    root, home = Path.cwd().resolve(), _home()
    target = Path(os.path.realpath(root / path))
    if not target.is_relative_to(root):
        raise ToolError(
            f"{path!r} is outside the working folder. Write a path relative to it."
            + _suggestion(Path(path), root, home)
        )
    if not _is_open(target, root, home) or _is_hidden(Path(os.path.normpath(root / path)), root):
        raise ToolError(f"{path!r} is hidden, as it may hold secrets. Do without it.")
    if not target.exists():
        hint = _suggestion(target.relative_to(root), root, home)
        raise ToolError(f"{path!r} does not exist.{hint or ' Call list_files to see what does.'}")
    return target


def _suggestion(path: Path, root: Path, home: Path) -> str:
    """Small models put invented folders in front of the right name."""
    for start in range(1, len(path.parts)):
        tail = Path(*path.parts[start:])
        real = Path(os.path.realpath(root / tail))
        if _is_open(real, root, home) and real.is_file():
            return f" Did you mean {str(tail)!r}?"
    return did_you_mean(path.name, _entries(root))


def _entries(folder: Path) -> list[str]:
    root, home = Path.cwd().resolve(), _home()
    return sorted(
        entry.name + ("/" if entry.is_dir() else "")
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and _is_open(Path(os.path.realpath(entry)), root, home)
    )


def _is_open(real: Path, root: Path, home: Path) -> bool:
    if not real.is_relative_to(root) or _is_hidden(real, root):
        return False
    # By identity, since some file systems take several spellings of one name.
    places = (place for place in (real, *real.parents) if place.exists())
    return not (home.exists() and any(place.samefile(home) for place in places))


def _is_hidden(path: Path, root: Path) -> bool:
    parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
    return any(part.startswith(".") for part in parts)


def _home() -> Path:
    step = running_step.get(None)
    return (step.settings if step else Settings()).home.expanduser()
