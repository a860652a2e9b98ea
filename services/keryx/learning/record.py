"""A run as the text that the judge reads: whole, redacted, and unable to pass for the prompt."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from keryx.agent.prompting import Prompts, tokens_in
from keryx.contracts.encoding import whole_characters
from keryx.guard.calls import has_failed, text_of
from keryx.learning.evidence import Fields
from keryx.learning.precision import last_results
from keryx.models.hermes import defuse
from keryx.redaction import redact

prompt = Prompts("judge", __package__)

_OWN_TAGS = re.compile(r"<(?=\s*+/?\s*+(?:run|objective)\b)", re.IGNORECASE)


class Record(NamedTuple):
    objective: str
    ending: str
    text: str  # holds those two as well


def record_of(events: list[Fields], objective: str | None = None, ending: str = "") -> Record:
    """Without an `ending`, the run ends with the last thing that the model said."""
    asked = (event.get("user_message") or event.get("objective") for event in events)
    task = objective or next(filter(None, asked), None)
    is_in_a_turn = not objective and any("user_message" in event for event in events)
    opening = [entry("objective", text=task)] if task and not is_in_a_turn else []
    entries = [*opening, *_entries(events), *filter(None, [ending])]
    return Record(inert(task or ""), entries[-1] if entries else "", "\n".join(entries))


def entry(kind: str, **fields: Any) -> str:
    return prompt(kind, **{name: inert(value) for name, value in fields.items()})


def inert(value: Any) -> str:
    """With its later lines indented, so that none can pass for an entry."""
    text = _OWN_TAGS.sub("&lt;", defuse(redact(whole_characters(text_of(value)))))
    return "\n  ".join(text.strip().splitlines())


def part_at(text: str, start: int, tokens: int) -> str:
    """As much of the text as fits, ending with a line where that wastes little."""
    size = min(len(text) - start, tokens * 5)
    while size > 1 and (taken := tokens_in(text[start : start + size])) > tokens:
        size = max(1, int(size * min(0.9, tokens / taken)))
    part = text[start : start + size]
    if start + size < len(text) and (cut := part.rfind("\n", size // 2)) > 0:
        return part[: cut + 1]
    return part


def _entries(events: list[Fields]) -> Iterator[str]:
    # An agent's steps say what they decided, so its model's raw replies would only repeat that.
    has_decisions = any("plan" in _detail(event) for event in events)
    results = {id(result) for result in last_results(events)}
    calls_are_apart = not any(e.get("tool_args") is not None for e in events if id(e) in results)
    for event in events:
        kind = event.get("type")
        tool = event.get("tool_name") or "a tool"
        if event.get("instructions"):
            yield entry("instructions", text=event["instructions"])
        if "user_message" in event:
            yield entry("user", text=event["user_message"])
        elif kind == "llm_response" and event.get("content") and not has_decisions:
            yield entry("said", text=event["content"])
        elif kind == "tool_call" and calls_are_apart:
            yield entry("call", tool=tool, arguments=event.get("tool_args") or {})
        elif id(event) in results:
            if not calls_are_apart:
                yield entry("call", tool=tool, arguments=event.get("tool_args") or {})
            status = "failed" if has_failed(event) else event.get("status")
            output = event.get("tool_output") or event.get("error_message") or "(nothing)"
            yield entry(status if status in ("failed", "skipped") else "output", text=output)
        elif kind == "step_end" and event.get("outcome") in ("done", None):
            yield from _decisions(_detail(event))


def _detail(event: Fields) -> Fields:
    detail = event.get("detail")
    return detail if isinstance(detail, dict) else {}


def _decisions(detail: Fields) -> Iterator[str]:
    for given in detail.get("given") or ():
        yield entry("given", text=given)
    if isinstance(plan := detail.get("plan"), list):
        steps = " ".join(f"({number}) {goal}" for number, goal in enumerate(plan, 1))
        yield entry("plan", text=steps)
    for kind in ("said", "result"):
        if detail.get(kind):
            yield entry(kind, text=detail[kind])
    # A verdict that passed is left out, or the judge would tend to copy it.
    if detail.get("passed") is False:
        yield entry("setback", text=detail.get("feedback") or "(no reason given)")
