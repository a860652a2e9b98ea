"""A finished agent job, read for scoring. Events are cut, so its texts come from its log."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from keryx.contracts.events import Event
from keryx.graph.codec import decode
from keryx.graph.state import REPLACE
from keryx.learning.evidence import Fields
from keryx.learning.record import Record, entry, record_of
from keryx.learning.scorers import Run, ToolCall
from keryx.store import scoring as store
from keryx.store.scoring import Ending
from keryx.store.statements import Rows


@dataclass
class Subject:
    id: str
    ending: Ending
    events: list[Fields]  # the flight record
    acts: list[Fields]  # what its steps decided and its tools gave, whole, in the form of events

    @property
    def findings(self) -> list[str]:
        found = (event["finding"] for event in self.events if event.get("finding"))
        return list(dict.fromkeys(str(finding.get("detector", "?")) for finding in found))

    def record(self, instructions: str) -> Record:
        ending, acts = self.ending, list(self.acts)
        if ending.error:
            last = entry("failure", text=ending.error["message"])
        else:
            last = entry("answer", text=ending.output)
            acts = acts[:-1] if acts and "result" in acts[-1].get("detail", ()) else acts  # again
        turns = [f"Asked earlier: {asked}\nAnswered: {answer}" for asked, answer in ending.turns]
        opening = {"type": "step_end", "instructions": instructions, "detail": {"given": turns}}
        return record_of([opening, *acts], ending.request["objective"], last)

    def run(self, agent: str) -> Run:
        request = self.ending.request
        calls = [
            ToolCall(act["tool_name"], act["tool_args"], act["status"], act["tool_output"])
            for act in self.acts
            if act["type"] == "tool_result"
        ]
        return Run(
            self.id,
            agent,
            request["objective"],
            "failed" if self.ending.error else "completed",
            self.ending.output,
            request.get("metadata") or {},
            request.get("context") or {},
            calls,
            [Event.model_validate(event) for event in self.events],
        )


async def read_subject(rows: Rows, job_id: str) -> Subject | None:
    """None if the job has been deleted or retried since it ended."""
    if (ending := await store.ending(rows, job_id)) is None:
        return None
    events = [json.loads(line) async for line in store.event_lines(rows, job_id)]
    log = _Log()
    acts = [act async for writes in store.writes(rows, job_id) for act in log.acts_in(writes)]
    return Subject(job_id, ending, events, acts)


class _Log:
    """Reads the writes of the built-in agent's steps; agent/state.py has their form."""

    def __init__(self) -> None:
        self._lists: defaultdict[str, list[Any]] = defaultdict(list)  # a write may refer to these
        self._calls: dict[str, Any] = {}

    def acts_in(self, body: bytes) -> Iterator[Fields]:
        for key, value in decode(body, lambda name, kept: self._lists[name][:kept]):
            if key == REPLACE and "plan" in value:  # a fork's edit
                key, value = "plan", value["plan"]
            if key == "plan":
                self._lists[key] = value
                yield _decided(plan=value)
            elif key == "recalled":
                yield _decided(given=[*value["memories"], *value["skills"]])
            elif key == "result":
                yield _decided(result=value)
            elif key == "reviews":
                self._lists[key] = self._lists[key] + value
                setbacks = (review for review in value if not review["passed"])
                yield from (_decided(passed=False, feedback=s["feedback"]) for s in setbacks)
            elif key == "rounds":
                self._calls |= {call["id"]: call for past in value for call in past["calls"]}
                yield from (_decided(said=past["text"]) for past in value)
            elif key == "outputs":
                yield from map(self._result, value)

    def _result(self, output: Fields) -> Fields:
        call = self._calls.get(output["call_id"], {})
        return {
            "type": "tool_result",
            "tool_name": call.get("tool", ""),
            "tool_args": call.get("arguments", {}),
            "status": output["status"],
            "tool_output": output["text"],
        }


def _decided(**detail: Any) -> Fields:
    return {"type": "step_end", "detail": detail}
