"""All that commands print. Data goes to stdout, the rest to stderr, and text stays text."""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, TextIO

import typer
from rich.cells import cell_len

CLOSED_PIPE = 141  # what a shell reports for SIGPIPE

# Controls but for tab and line feed, separators, overrides of direction, and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)
_reserved: TextIO | None = None


def plain(text: str) -> str:
    """The text with whatever could steer a terminal spelled out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, most: int | None = None) -> str:
    line = plain(" ".join(text.split()))
    return line if most is None or len(line) <= most else f"{line[: most - 3]}..."


def as_text(value: Any, indent: int | None = None) -> str:
    """A string as it is, anything else as JSON."""
    return value if isinstance(value, str) else as_json(value, indent)


def as_json(value: Any, indent: int | None = None) -> str:
    from pydantic_core import to_jsonable_python

    is_utf8 = codecs.lookup(_stdout().encoding).name == "utf-8"
    text = json.dumps(value, ensure_ascii=not is_utf8, indent=indent, default=to_jsonable_python)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(text: str) -> None:
    """Progress, advice and errors. Nobody listening is no reason to stop."""
    with suppress(OSError):
        sys.stderr.write(f"{plain(text)}\n")
        sys.stderr.flush()


def emit(text: str) -> None:
    """What the command was asked for."""
    try:
        print(plain(text), file=_stdout(), flush=True)
    except BrokenPipeError:
        raise typer.Exit(CLOSED_PIPE) from None


def emit_json(value: Any) -> None:
    """One line. Pydantic models may be anywhere in the value."""
    emit(as_json(value))


def emit_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """One line a row, never wrapped, so that ids can be copied and lines searched."""
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        emit(indent + "  ".join(padded).rstrip())


def reserve_stdout() -> None:
    """Keeps stdout for `emit`. What an app or its child processes print goes to stderr."""
    global _reserved
    encoding = sys.stdout.encoding
    _reserved = os.fdopen(os.dup(1), "w", encoding=encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr


def _stdout() -> TextIO:
    return _reserved or sys.stdout
