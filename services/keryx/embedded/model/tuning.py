"""How much of the machine llama.cpp may use."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from keryx.contracts.errors import UsageError


class Tuning(NamedTuple):
    slots: int  # requests that it answers at once
    threads: int | None

    @classmethod
    def configured(cls) -> "Tuning":
        return cls(_count("KERYX_EMBEDDED_SLOTS") or 1, _count("KERYX_EMBEDDED_THREADS"))


def usable_cores() -> int:
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if sys.platform == "linux":
        limits.append(len(os.sched_getaffinity(0)))
        with suppress(OSError, ValueError):  # No container, or no quota.
            quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
            limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def _count(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and 1 <= int(text) <= 256):
        raise UsageError(f"{variable} must be a number from 1 to 256, not {text!r}.")
    return int(text) if text else None
