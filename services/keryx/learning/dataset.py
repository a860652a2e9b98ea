"""Harvested runs as rows for TRL."""

import hashlib
import re
import unicodedata
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from keryx.contracts.encoding import dumps
from keryx.learning.dataset_masks import masked, strings_in
from keryx.learning.dataset_rows import Row, rows_of
from keryx.store import dataset as store
from keryx.store.database import Database

Split = Literal["train", "test", "all"]
TEST_SHARE = 0.1


@dataclass
class Counts:
    runs: int = 0
    rows: int = 0
    duplicates: int = 0
    runs_without_prompts: int = 0


async def export(
    database: Database,
    *,
    agent: str | None = None,
    split: Split = "all",
    test_share: float = TEST_SHARE,
    without: Collection[str] = (),
    patterns: Sequence[re.Pattern[str]] = (),
    counts: Counts | None = None,
) -> AsyncIterator[Row]:
    """Leaves out the objectives in `without`, and also masks what `patterns` match."""
    counts = counts or Counts()
    left_out = {_essence(objective) for objective in without}
    seen: set[bytes] = set()
    async for job, request in store.harvested(database, agent):
        essence = _essence(request["objective"])
        side = "test" if _share_below(essence) < test_share else "train"
        if essence in left_out or split not in (side, "all"):
            continue
        calls = await store.recorded_calls(database, job)
        counts.runs += bool(calls)
        counts.runs_without_prompts += not calls
        context = request.get("context") or {}  # masked with them, as its fields give values away
        for row in masked([*rows_of(calls), context], strings_in(context), patterns)[:-1]:
            if (digest := _digest(row)) in seen:
                counts.duplicates += 1
            else:
                seen.add(digest)
                counts.rows += 1
                yield row


def _essence(objective: str) -> str:
    """The same for objectives that differ only in case, spacing or what is always masked."""
    [text] = masked([unicodedata.normalize("NFKC", objective)], ())
    return " ".join(text.casefold().split())


def _share_below(essence: str) -> float:
    """Never change this: objectives would move from the held-out side into training."""
    return int.from_bytes(_digest(essence)[:6]) / 2**48


def _digest(value: object) -> bytes:
    return hashlib.sha256(dumps(value).encode()).digest()[:16]
