"""When a run reports, saves and stops, and how fast it learns meanwhile."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean

from keryx.training.options import TrainOptions
from keryx.training.run_folder import Progress

_SAVE_SECONDS = 60
_REPORT_SECONDS = 10
_WARM_UP_SHARE, _LONGEST_WARM_UP = 0.03, 20  # steps


class Pace:
    def __init__(
        self,
        options: TrainOptions,
        sequences: int,
        progress: Progress,
        say: Callable[[str], None],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.progress = progress
        self.planned_steps = math.ceil(sequences / options.batch_size) * options.epochs
        self.is_interrupted = False
        self._rate = options.learning_rate
        self._limit = 60 * (options.max_minutes or math.inf)
        self._say, self._now = say, now
        self._saved = progress.model_copy()
        self._reported_at = -math.inf
        self._last_row_at = now()
        self._slowest_row = 0.0
        self._step_tokens = 0
        self._step_loss = 0.0
        self._losses: list[float] = []

    @property
    def share_done(self) -> float:
        """Of the steps or of the time, whichever will end the run."""
        return max(self.progress.steps / self.planned_steps, self.progress.seconds / self._limit)

    @property
    def learning_rate(self) -> float:
        """It falls to nothing as the run ends, so that one that is short of time settles too."""
        warm_up = min(math.ceil(self.planned_steps * _WARM_UP_SHARE), _LONGEST_WARM_UP)
        return (
            self._rate * min(1, (self.progress.steps + 1) / warm_up) * max(0, 1 - self.share_done)
        )

    @property
    def should_stop(self) -> bool:
        return self.is_interrupted or self.progress.has_ended

    @property
    def should_save(self) -> bool:
        is_due = self.should_stop or self.progress.seconds - self._saved.seconds >= _SAVE_SECONDS
        return is_due and self.progress.steps > self._saved.steps

    def start(self) -> None:
        self._last_row_at = self._now()

    def saw(self, tokens: int, loss: float) -> None:
        """A row, with its share of its step's loss."""
        self._step_tokens += tokens
        self._step_loss += loss

    def end_row(self) -> None:
        before, self._last_row_at = self._last_row_at, self._now()
        self.progress.seconds += self._last_row_at - before
        self._slowest_row = max(self._slowest_row, self._last_row_at - before)
        if self.progress.seconds + self._slowest_row > self._limit:
            self.progress.has_ended = True

    def end_step(self) -> None:
        self.end_row()
        progress = self.progress
        progress.steps += 1
        progress.tokens += self._step_tokens
        progress.has_ended |= progress.steps == self.planned_steps
        self._losses.append(self._step_loss)
        self._step_tokens, self._step_loss = 0, 0.0
        if progress.has_ended or progress.seconds - self._reported_at >= _REPORT_SECONDS:
            self._report()

    def saved(self) -> None:
        self._saved = self.progress.model_copy()

    @contextmanager
    def stopping_on_signals(self) -> Iterator[None]:
        """The first lets the row end and a checkpoint be written. A second stops at once."""

        def interrupt(*_: object) -> None:
            if self.is_interrupted:
                raise KeyboardInterrupt
            self.is_interrupted = True

        may_handle = threading.current_thread() is threading.main_thread()
        stops = (signal.SIGINT, signal.SIGTERM) if may_handle else ()
        handlers = {stop: signal.signal(stop, interrupt) for stop in stops}
        try:
            yield
        finally:
            for stop, handler in handlers.items():
                signal.signal(stop, handler)

    def _report(self) -> None:
        progress = self.progress
        minutes, seconds = divmod(round(progress.seconds * (1 / self.share_done - 1)), 60)
        left = "" if progress.has_ended else f", about {minutes}:{seconds:02} left"
        self._say(
            f"Step {progress.steps} of {self.planned_steps}: loss {fmean(self._losses):.3f}, "
            f"{progress.tokens / progress.seconds:,.0f} tokens/s{left}"
        )
        self._reported_at = progress.seconds
        self._losses.clear()
