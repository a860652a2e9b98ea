"""A run as it is compared: what each step did, without when, where or at which attempt."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from keryx.contracts.encoding import dumps
from keryx.contracts.messages import Usage
from keryx.rerun.canonical import canonical

Event = dict[str, Any]

_INCIDENTAL = ("rerun", "memories", "skills", "why_unknown")  # of a step's detail


@dataclass
class Step:
    index: int
    node: str
    facts: dict[str, Any]  # the most telling first
    child: "Run | None" = None


@dataclass
class Run:
    id: str
    supersteps: list[list[Step]]
    status: str
    usage: Usage
    error: dict[str, str] | None = None
    output: list[Any] = field(default_factory=list)  # none, if only its trace is known
    source: str | None = None  # of a fork or a replay
    task: str | None = None  # its objective or input
    file: str | None = None


def last_attempt(events: Sequence[Event]) -> list[Event]:
    starts = [n for n, event in enumerate(events) if event["type"] == "step_start"]
    return list(events[starts[-1] if starts else 0 :])


def facts_of(events: Sequence[Event], *, with_replies: bool) -> dict[str, Any]:
    """From the events of one attempt."""
    ending = next((event for event in events[::-1] if event["type"] == "step_end"), {})
    detail = ending.get("detail") if isinstance(ending.get("detail"), dict) else {}
    decided = {key: value for key, value in (detail or {}).items() if key not in _INCIDENTAL}
    facts: dict[str, Any] = {"tools": sorted(_calls(events), key=dumps)}
    if ending.get("status") == "failed":
        facts["error"] = {"code": ending.get("error_code"), "message": ending.get("error_message")}
    elif ending.get("outcome") == "wait":
        facts["waits"] = decided.get("reason")
    elif ending.get("outcome") != "defer":
        facts["decided"] = canonical(decided)
    if with_replies and not decided:  # what an agent decided is its reply, less any re-asks
        replies = (e for e in events if e["type"] == "llm_response" and e.get("content"))
        facts["replies"] = sorted(event["content"] for event in replies)
    return {name: fact for name, fact in facts.items() if fact}


def _calls(events: Iterable[Event]) -> list[dict[str, Any]]:
    """A foreign trace may give a call's arguments only as it starts."""
    calls: list[tuple[Any, dict[str, Any]]] = []
    for event in events:
        if event["type"] not in ("tool_call", "tool_result"):
            continue
        key = event.get("tool_call_id") or event.get("tool_name")
        begun = (call for own, call in calls if own == key and "status" not in call)
        call = next(begun, None) if event["type"] == "tool_result" else None
        if call is None:
            call = {"tool": event.get("tool_name"), "arguments": canonical(event.get("tool_args"))}
            calls.append((key, call))
        if event["type"] == "tool_result":
            output = event.get("tool_output", event.get("error_message"))
            call |= {"output": output, "status": event.get("status")}
    return [call for _, call in calls]
