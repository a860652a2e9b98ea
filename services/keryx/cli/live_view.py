"""A job as it happens, on stderr: a line for each thing done, and below them what runs now."""

import logging
import sys
from collections import Counter
from datetime import UTC, datetime

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from keryx.cli.terminal import one_line, plain
from keryx.cli.wording import Line, brief, call_in_words, lines_of
from keryx.contracts.events import Event
from keryx.contracts.views import JobDetail
from keryx.logs import is_about_a_job
from keryx.redaction import redact
from keryx.settings import Settings

_LABEL_WIDTH = 9
_AGENT_IS = {"planner": "planning", "executor": "working", "evaluator": "judging the result"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # the job goes on, and its answer may still have a reader


class LiveView:
    def __init__(self) -> None:
        self._console = _Console(file=sys.stderr, markup=False, emoji=False, highlight=False)
        self._spinner = Spinner("line" if self._console.options.ascii_only else "dots")
        self._live: Live | None = None
        self._last_trouble = ""
        self._calls = ""

    @property
    def is_animated(self) -> bool:
        return self._console.is_interactive

    def note(self, text: str, style: str = "dim") -> None:
        """Never wrapped, as it may hold a command to copy."""
        self._console.print(Text(plain(text), style), soft_wrap=True)

    def event(self, event: Event, *, of_agent: bool) -> None:
        for line in lines_of(event):
            self._print(line)
        if event.type != "step_end":
            return
        detail = event.detail or {}
        if event.outcome == "fail":
            self._trouble(event.node, "failed", event.error_message or "")
        elif event.outcome == "defer" and detail.get("reason") != self._last_trouble:
            self._trouble(event.node, "is put off", str(detail.get("reason")))
        elif event.outcome == "done" and not of_agent:
            seconds = (event.duration_ms or 0) / 1000
            self._print(Line("step", f"{one_line(event.node or '')} ({seconds:.1f} s)"))
        if calls := detail.get("calls"):
            self._calls = ", ".join(call_in_words(c["tool"], c["arguments"], 60) for c in calls)

    def now(self, doing: str) -> None:
        if not self.is_animated:
            return
        most = max(10, self._console.width - 4)
        self._spinner.update(text=Text(one_line(doing, most), "dim"))
        if self._live is None:
            self._live = Live(self._spinner, console=self._console, transient=True)
            self._live.start(refresh=True)

    def now_in(self, job: JobDetail) -> None:
        running = [step for step in job.steps if step.state == "running"]
        if running:
            names = _AGENT_IS | {"tool": f"calling {self._calls}"} if job.agent else {}
            counts = Counter(names.get(step.node, step.node) for step in running)
            doing = ", ".join(
                name if n == 1 or job.agent else f"{name} x {n}" for name, n in counts.items()
            )
            now = datetime.now(UTC)
            began = min(step.started_at or now for step in running)
            self.now(f"{max(0, (now - began).total_seconds()):.0f} s  {doing}")
        elif again := [step for step in job.steps if step.state == "scheduled" and step.error]:
            self.now(f"waiting to try {again[0].node} again (attempt {again[0].attempt})")
        else:
            self.now("queued" if job.status == "queued" else "waiting for a worker")

    def rest(self) -> None:
        """Takes the moving line away, until the next `now`."""
        if self._live:
            self._live.stop()
            self._live = None

    def take_over_logging(self, settings: Settings) -> None:
        """Warnings appear above the moving line. KERYX_LOG_LEVEL asks for the whole log."""
        is_asked_for = "log_level" in settings.model_fields_set
        logging.basicConfig(handlers=[_LogLines(self, is_asked_for)], force=True)
        logging.captureWarnings(True)
        logging.getLogger("keryx").setLevel(settings.log_level if is_asked_for else "WARNING")

    def _trouble(self, node: str | None, verb: str, why: str) -> None:
        told = " again, in the same way" if why == self._last_trouble else f": {brief(why)}"
        self._last_trouble = why
        self._print(Line("retry", f"{one_line(node or '')} {verb}{told}", "yellow"))

    def _print(self, line: Line) -> None:
        if not self._console.is_terminal:
            self.note(f"{line.label:<{_LABEL_WIDTH}} {line.text}", "")
            return
        row = Table.grid(padding=(0, 1))
        row.add_column(width=_LABEL_WIDTH, no_wrap=True)
        row.add_column(overflow="fold")
        row.add_row(Text(plain(line.label), f"bold {line.style}"), Text(plain(line.text)))
        self._console.print(row)


class _LogLines(logging.Handler):
    def __init__(self, view: LiveView, with_tracebacks: bool) -> None:
        super().__init__()
        self._view = view
        self._with_tracebacks = with_tracebacks

    def emit(self, record: logging.LogRecord) -> None:
        if self._with_tracebacks:
            self._view.note(redact(logging.Formatter().format(record)))
        elif record.levelno > logging.WARNING or not is_about_a_job(record):  # events tell those
            self._view.note(one_line(redact(record.getMessage())))
