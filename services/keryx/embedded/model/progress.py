"""How far the model's download and conversion have come, and how a person is shown that."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)


@dataclass(frozen=True)
class Report:
    headline: str  # States the sizes, before any bar is drawn.
    phase: str
    done: int
    total: int

    @property
    def percent(self) -> int:
        return 100 * self.done // max(1, self.total)

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def loads(cls, text: str) -> "Report":
        return cls(**json.loads(text))


@contextmanager
def progress_display() -> Iterator[Callable[[Report], None]]:
    """Bars on a terminal; anywhere else, a line for each tenth. Silent until the first report."""
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    bars = Progress(*columns, console=console, redirect_stdout=False)
    tasks: dict[str, TaskID] = {}
    printed: set[object] = set()

    def print_once(key: object, line: str) -> None:
        if key not in printed:
            printed.add(key)
            console.print(line)

    def show(report: Report) -> None:
        print_once(report.headline, report.headline)
        if not console.is_interactive:
            print_once((report.phase, report.percent // 10), f"{report.phase}: {report.percent}%")
            return
        if report.phase not in tasks:
            bars.start()
            tasks[report.phase] = bars.add_task(report.phase, total=report.total)
        bars.update(tasks[report.phase], completed=report.done)

    try:
        yield show
    finally:
        if tasks:
            bars.stop()
