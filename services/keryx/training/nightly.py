"""Export, train, and try the result."""

import hashlib
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from keryx.contracts.encoding import dumps
from keryx.contracts.errors import KeryxError, UsageError
from keryx.embedded.model.source import ModelSource
from keryx.learning.dataset import TEST_SHARE, Split, export
from keryx.store import adapters as store
from keryx.store.database import Database
from keryx.training import trainer
from keryx.training.promotion import Decision, Evaluate, Promoter
from keryx.training.serving import Serving
from keryx.training.shelving import as_file_name
from keryx.training.trainer import Trained, TrainOptions


@dataclass(frozen=True)
class Recipe:
    agent: str | None
    without: Collection[str]  # the suite's objectives
    min_rows: int
    base: str | None
    tuning: dict[str, Any]  # fields of TrainOptions
    test_share: float = TEST_SHARE
    masks: Sequence[re.Pattern[str]] = ()

    def __post_init__(self) -> None:
        TrainOptions(Path(), Path(), **self.tuning)  # refused at once, not on the night with data


def nightly(
    promoter: Promoter,
    recipe: Recipe,
    evaluate: Evaluate,
    train: Callable[[TrainOptions], Trained] = trainer.train,
) -> Decision:
    desk, route = promoter.desk, promoter.serving.route
    work = promoter.folder / "training" / as_file_name(route)
    data, held_out = work / "train.jsonl", work / "test.jsonl"
    rows = desk.run(_export(desk.database, recipe, "train", data))
    if len(rows) < recipe.min_rows:
        return promoter.skip(
            f"There are {len(rows):,} rows, and --min-rows is {recipe.min_rows:,}."
        )
    base = recipe.base or _weights_of(promoter.serving)
    seen = desk.run(store.rows_seen(desk.database, route))
    # Other settings are a reason to train again, so they count as a row.
    learnt = {*rows, _digest(dumps([base, recipe.tuning]))}
    if learnt <= seen:
        return promoter.skip("No row is new since the last adapter was tried.")
    held = desk.run(_export(desk.database, recipe, "test", held_out))
    desk.tell(f"Training {base} on {len(rows):,} rows, with {len(held):,} held out.")

    # The same run has the same folder, in which the trainer resumes after a crash.
    out = work / f"run-{_digest(dumps([sorted(learnt), held])).hex()}"
    for earlier in set(work.glob("run-*")) - {out}:
        shutil.rmtree(earlier, ignore_errors=True)
    trained = train(TrainOptions(data, out, base, held_out if held else None, **recipe.tuning))
    decision = promoter.try_out(trained.adapter, evaluate, training=asdict(trained))
    desk.run(store.keep_rows_seen(desk.database, route, learnt))
    return decision


async def _export(database: Database, recipe: Recipe, split: Split, path: Path) -> list[bytes]:
    """Returns a digest of each row."""
    digests = []
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with path.open("w", encoding="utf-8") as file:
            rows = export(
                database,
                agent=recipe.agent,
                split=split,
                without=recipe.without,
                test_share=recipe.test_share,
                patterns=recipe.masks,
            )
            async for row in rows:
                file.write(f"{(line := dumps(row))}\n")
                digests.append(_digest(line))
    except OSError as error:
        raise KeryxError(f"Cannot write {path}: {error.strerror}. Choose a --folder.") from None
    return digests


def _weights_of(serving: Serving) -> str:
    embedded = ModelSource.configured()
    if serving.base == embedded.name and embedded.repository:
        return embedded.repository
    for name in (serving.weights, serving.base):
        if isinstance(name, str) and "/" in name:  # a repository or a folder
            return name
    raise UsageError(f"Give --base: the Hugging Face repository, or folder, of {serving.base!r}.")


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[: store.ROW_DIGEST_BYTES]
