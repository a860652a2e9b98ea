"""What a training run is asked for, and what it reports."""

import math
from dataclasses import dataclass
from pathlib import Path

from keryx.contracts.errors import UsageError
from keryx.embedded.model.source import DEFAULT_REPOSITORY


@dataclass(frozen=True)
class TrainOptions:
    data: Path
    out: Path  # becomes the adapter's folder; an unfinished run in it is resumed
    base: str = DEFAULT_REPOSITORY  # a Hugging Face repository, or a folder
    held_out: Path | None = None
    max_minutes: float | None = None  # of training steps, over all resumptions
    epochs: int = 3
    learning_rate: float = 2e-4
    rank: int = 16
    batch_size: int = 4  # rows a step
    max_tokens: int = 4096  # a longer row is left out, and counted
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("max_minutes", "epochs", "learning_rate", "rank", "batch_size", "max_tokens"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
        if not 0 <= self.seed < 2**32:
            raise UsageError(f"--seed must be from 0 to {2**32 - 1}, not {self.seed}.")


@dataclass(frozen=True)
class Trained:
    adapter: Path  # a PEFT folder, absolute
    base: str
    device: str
    rows: int  # trained on
    rows_too_long: int
    steps: int
    planned_steps: int  # more than `steps` if `max_minutes` ended the run
    tokens: int
    seconds: float  # of training steps
    held_out_rows: int
    held_out_too_long: int
    loss_before: float | None  # on the held-out rows: mean over the tokens of the model's turns
    loss_after: float | None
