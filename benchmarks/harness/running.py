"""A benchmark's scratch folder, its patience, its progress lines and its exit status."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, TypeVar

from keryx.contracts.errors import KeryxError

ROOT = Path(__file__).parents[2]
BROKERS = {"embedded": "the embedded broker", "apache": "Apache Kafka"}

_Found = TypeVar("_Found")
_BEGAN = time.monotonic()


class BenchmarkError(Exception):
    """The measurement could not be made, so there is no figure."""


def run(benchmark: Callable[[], Iterable[str]]) -> NoReturn:
    """`benchmark` gives the marks that it missed. Exits 1 if it missed any, 2 if it broke."""
    for name in list(os.environ):
        if name.startswith(("KERYX_", "OTEL_")):  # the user's own set-up must not be measured
            del os.environ[name]
    os.environ["KERYX_SCORE_SAMPLE"] = "0"  # a benchmark that wants the judge's calls asks for them
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        missed = list(benchmark())
    except (BenchmarkError, KeryxError) as error:
        print(f"The benchmark could not be run: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    print("\n".join(f"MISSED: {mark}" for mark in missed) or "Every mark is met.")
    sys.exit(1 if missed else 0)


@contextmanager
def scratch_folder(keep: Path | None = None) -> Iterator[Path]:
    """A temporary folder, or else a new one that stays."""
    if keep is None:
        with tempfile.TemporaryDirectory(prefix="keryx-benchmark-") as name:
            yield Path(name)
    elif keep.exists():
        raise BenchmarkError(f"{keep} exists. Name a new folder.")
    else:
        keep.mkdir(parents=True)
        yield keep.absolute()


def wait_for(check: Callable[[], _Found | None], what: str, seconds: float = 120) -> _Found:
    """Polls until `check` gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if found := check():
            return found
        time.sleep(0.05)
    raise BenchmarkError(f"Waited {seconds:g} s in vain for {what}.")


def progress(line: str) -> None:
    sys.stderr.write(f"{time.monotonic() - _BEGAN:6.1f} s  {line}\n")
