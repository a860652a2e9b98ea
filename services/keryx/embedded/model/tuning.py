"""How much of the machine llama.cpp may use."""

import os
from typing import NamedTuple

from keryx.contracts.errors import UsageError


class Tuning(NamedTuple):
    slots: int  # requests that it answers at once
    threads: int | None

    @classmethod
    def configured(cls) -> "Tuning":
        return cls(_count("KERYX_EMBEDDED_SLOTS") or 1, _count("KERYX_EMBEDDED_THREADS"))


def _count(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and 1 <= int(text) <= 256):
        raise UsageError(f"{variable} must be a number from 1 to 256, not {text!r}.")
    return int(text) if text else None
