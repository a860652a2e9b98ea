"""A job's tool calls with their whole results, from its log. Events have them cut and redacted."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from keryx.graph.codec import Tail
from keryx.rerun.recording import RecordedStep, Recording

WITHHELD = "effect_withheld"  # the error code of a call that a rerun neither ran nor had recorded


class RecordedCall(NamedTuple):
    step: RecordedStep
    id: str
    name: str
    arguments: dict[str, Any]
    status: str  # success, failed, skipped, or unknown
    result: Any  # an agent's text, or a ToolMessage's fields; None if it cannot be given again


def calls_of(recording: Recording) -> list[RecordedCall]:
    if "calls" not in recording.derived:
        is_graph = recording.job is not None and recording.job.graph is not None
        calls = _of_a_graph(recording) if is_graph else _of_an_agent(recording)
        recording.derived["calls"] = [call for call in calls if not _was_withheld(call)]
    found: list[RecordedCall] = recording.derived["calls"]
    return found


def has_every_call(recording: Recording, step: RecordedStep) -> bool:
    """Whether the log shows each call of that step. A subgraph, say, may keep its own to itself."""
    made = [e for e in step.all_events if e["type"] == "tool_result" and e["status"] == "success"]
    logged = {call.id for call in calls_of(recording) if call.step is step}
    return step.state == "done" and bool(logged) and logged >= {e["tool_call_id"] for e in made}


def _was_withheld(call: RecordedCall) -> bool:
    events = call.step.events
    return any(e.get("error_code") == WITHHELD and e["tool_call_id"] == call.id for e in events)


def _of_an_agent(recording: Recording) -> Iterator[RecordedCall]:
    asked: list[dict[str, Any]] = []
    for step in recording.steps.values():
        written = dict(step.written)
        if "rounds" in written and step.node == "executor":
            asked = _items(written["rounds"])[-1]["calls"]
        if step.node != "tool" or step.send is None:
            continue
        if any(event["type"] == "agent_delegate" for event in step.all_events):
            continue  # its child is run again
        call = asked[step.send]
        about = (step, call["id"], call["tool"], call["arguments"])
        if "outputs" in written:
            output = _items(written["outputs"])[-1]
            yield RecordedCall(*about, output["status"], output["text"])
        elif step.effect in ("unknown", "completed"):
            yield RecordedCall(*about, "unknown", None)


def _of_a_graph(recording: Recording) -> Iterator[RecordedCall]:
    asked: dict[str, dict[str, Any]] = {}
    seen = set()
    for step in recording.steps.values():
        state = [(key, value) for key, value in step.written if not _is_a_route(key)]
        messages = [m for _, value in state for m in _items(value) if isinstance(m, dict)]
        results = [m for m in messages if m.get("type") == "tool"]
        # A tool that returned a Command did more than its message says.
        is_whole = len(results) == sum(len(_items(value)) for _, value in state) or any(
            "tool_calls" in message for message in messages
        )
        for message in messages:
            if (id := message.get("id")) and isinstance(id, str):
                if id in seen:  # a subgraph writes back what it was given
                    continue
                seen.add(id)
            if isinstance(calls := message.get("tool_calls"), list):
                asked |= {c["id"]: c for c in calls if isinstance(c, dict) and "args" in c}
            elif message.get("type") == "tool" and (
                call := asked.get(message.get("tool_call_id", ""))
            ):
                status = "failed" if message.get("status") == "error" else "success"
                result = message if is_whole else None
                yield RecordedCall(step, call["id"], call["name"], call["args"], status, result)


def _is_a_route(key: str) -> bool:
    return key.startswith(("branch:to:", "join:", "__")) and key != "__root__"


def _items(value: Any) -> list[Any]:
    return value.items if type(value) is Tail else value if type(value) is list else [value]
