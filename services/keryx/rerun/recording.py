"""All that is kept of one job: its log of writes, its events, its models' replies, its answers."""

import json
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from keryx.contracts.messages import Job, Usage
from keryx.contracts.parsing import read_job
from keryx.graph.codec import decode_plainly
from keryx.graph.preparing import Place
from keryx.rerun.runs import Event, last_attempt
from keryx.store import reruns
from keryx.store.steps import JOIN, START

_MOST_CACHED = 16
_cached: OrderedDict[tuple[Any, ...], list["Recording"]] = OrderedDict()


@dataclass(eq=False)
class RecordedStep:
    job: str
    seq: int
    superstep: int
    node: str
    send: int | None
    state: str
    effect: str | None
    error: dict[str, str] | None
    writes: bytes | None
    all_events: list[Event] = field(default_factory=list)
    replies: list["RecordedReply"] = field(default_factory=list)

    @property
    def place(self) -> Place:
        return self.superstep, self.node, self.send

    @property
    def is_node(self) -> bool:
        return self.node not in (START, JOIN)

    @cached_property
    def events(self) -> list[Event]:
        return last_attempt(self.all_events)

    @property
    def detail(self) -> dict[str, Any]:
        return next((e.get("detail") or {} for e in self.events[::-1] if "outcome" in e), {})

    @cached_property
    def written(self) -> list[tuple[str, Any]]:
        """Without the app's classes: their instances are their fields."""
        return [(key, value) for key, value in decode_plainly(self.writes)] if self.writes else []


class RecordedReply(NamedTuple):
    step: RecordedStep
    purpose: str | None
    model: str
    question: str
    reply: str  # JSON

    @property
    def choice(self) -> dict[str, Any]:
        return {key: value for key, value in json.loads(self.reply).items() if key != "redacted"}

    def stored(self) -> dict[str, Any]:
        """For a step's `model_calls`. Having no duration, it is left out of the ledger."""
        names = ("purpose", "model", "question", "reply")
        return {name: getattr(self, name) for name in names} | {"usd": None}


class RecordedAnswer(NamedTuple):
    seq: int
    node: str
    reason: str
    question: Any
    value: Any


class Recording:
    def __init__(self, row: dict[str, Any]) -> None:
        self.id: str = row["id"]
        self.status: str = row["status"]
        self.error: dict[str, str] | None = row["error"]
        self.parent: str | None = row["parent"]
        self.parent_seq: int | None = row["parent_seq"]
        self.root: str | None = row["root"]
        self.start: bytes | None = row["start"]  # the state that its start left, on a thread
        self.usage = Usage.model_validate(row | {"steps": row["step_count"]})
        is_sent = row["request"] is not None and not row["is_follow_up"]
        self.job: Job | None = read_job(row["request"]) if is_sent else None
        self.steps = {step[0]: RecordedStep(self.id, *step) for step in row["steps"]}
        self.by_place = {step.place: step for step in self.steps.values()}
        self.answers = [RecordedAnswer(*answer) for answer in row["answers"]]
        self.derived: dict[str, Any] = {}  # what other modules have worked out from it
        for (lines,) in row["events"]:
            for event in map(json.loads, lines.split("\n")):
                if step := self.steps.get(event.get("step_index")):
                    step.all_events.append(event)
        self.replies: defaultdict[str, list[RecordedReply]] = defaultdict(list)  # by question
        for seq, is_done, *fields in row["exchanges"]:
            if (step := self.steps.get(seq)) and (is_done or _stands_though_unfinished(step)):
                step.replies.append(reply := RecordedReply(step, *fields))
                self.replies[reply.question].append(reply)
        self.has_exchanges = bool(row["exchanges"])


def _stands_though_unfinished(step: RecordedStep) -> bool:
    """A reply to a prompt that the server had cut was not used then, and must not be now."""
    return step.state != "done" and (step.error or {}).get("code") != "context_too_long"


async def read_family(rows: reruns.Rows, job_id: str) -> list[Recording]:
    """The job and then its children; nothing if there is no such job."""
    return [Recording(row) for row in await reruns.family(rows, job_id)]


async def read_origins(
    rows: reruns.Rows, schema: str, origins: Sequence[str]
) -> dict[str, Recording]:
    """For a worker, which needs the same ones at each step. Those that are gone are left out."""
    found: dict[str, Recording] = {}
    marks = {row[0]: (schema, *row) for row in await rows("read_record_marks", jobs=origins)}
    for origin in filter(marks.__contains__, origins):
        if (family := _cached.get(marks[origin])) is None:
            family = await read_family(rows, origin)
            if not await rows("read_record_marks", jobs=[origin]):
                continue  # it went while it was being read, so this is only a part of it
        if family and family[0].status not in ("queued", "running"):  # or an effect may begin
            _cached[marks[origin]] = family
            _cached.move_to_end(marks[origin])
            if len(_cached) > _MOST_CACHED:
                _cached.popitem(last=False)
        for recording in family:
            found.setdefault(recording.id, recording)
    return found
