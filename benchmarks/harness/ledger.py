"""A file that running steps append to, so that what they did is known without asking keryx."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

VARIABLE = "BENCHMARK_LEDGER"


def append(**entry: Any) -> None:
    # One write, so that processes do not interleave. The first newline ends any line that a
    # kill -9 cut short.
    with open(os.environ[VARIABLE], "ab", buffering=0) as file:
        file.write(f"\n{json.dumps(entry)}\n".encode())


class LedgerReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0

    def new_entries(self) -> Iterator[dict[str, Any]]:
        with self._path.open("rb") as file:
            file.seek(self._position)
            whole_lines = file.read().rpartition(b"\n")[0]
        self._position += len(whole_lines)
        for line in filter(None, whole_lines.split(b"\n")):
            with suppress(ValueError):  # it was cut short, so it never happened
                yield json.loads(line)
