"""Runs from their events alone, as `keryx trace` prints them, and lists of job ids."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from keryx.contracts.errors import UsageError
from keryx.contracts.messages import Usage
from keryx.guard.checking import TYPES, checked
from keryx.guard.lines import numbered_lines, opened, parsed
from keryx.rerun.runs import Event, Run, Step, facts_of, last_attempt

_SUFFIXES = (".jsonl", ".ndjson", ".json")
_ENDINGS = {"fail": "failed", "wait": "waiting", "defer": "running"}


@dataclass
class Listed:
    """What a file or a folder holds."""

    runs: list[Run] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)


def read_path(path: str) -> Listed:
    """A file, a folder of them, or `-` for standard input."""
    files = [path]
    if path != "-" and Path(path).is_dir():
        found = (file for file in Path(path).rglob("*") if file.suffix.lower() in _SUFFIXES)
        files = sorted(str(file) for file in found if file.is_file() and file.name[0] != ".")
    listed = Listed()
    sessions: defaultdict[str, list[Event]] = defaultdict(list)
    first_files: dict[str, str] = {}
    for file in files:
        for entry in _entries(file):
            if isinstance(entry, str):
                listed.ids.append(entry)
            else:
                sessions[entry["session_id"]].append(entry)
                first_files.setdefault(entry["session_id"], Path(file).name)
    for id, events in sessions.items():
        listed.runs.append(run := run_of_events(id, events))
        run.file = first_files[id]
    if not listed.runs and not listed.ids:
        raise UsageError(f"{path} holds no events and no job ids.")
    return listed


def _entries(file: str) -> Iterator[Event | str]:
    try:
        for number, line in numbered_lines(opened(file)):
            try:
                yield from _on_line(line.lstrip("\ufeff").strip())
            except UsageError as error:
                raise UsageError(f"{file}, line {number}: {error}") from None
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None


def _on_line(line: str) -> Iterator[Event | str]:
    if line.isprintable() and len(line) <= 200 and not line.startswith(("{", "[")):
        yield line
        return
    value = parsed(line)
    for entry in value if isinstance(value, list) else [value]:
        if not isinstance(entry, dict):
            raise UsageError("Each line must be an event, or a job's id.")
        is_event = entry.get("type") in TYPES or "session_id" in entry
        yield entry["id"] if isinstance(entry.get("id"), str) and not is_event else checked(entry)


def run_of_events(id: str, events: Sequence[Event]) -> Run:
    # Kafka may deliver an event twice.
    events = list({e.get("event_id") or n: e for n, e in enumerate(events)}.values())
    by_step: defaultdict[Any, list[Event]] = defaultdict(list)
    for event in events:
        index = event.get("step_index")
        by_step[index if type(index) is int else event.get("step_id")].append(event)
    is_numbered = all(type(key) is int for key in by_step)
    steps, endings = [], []
    for place, key in enumerate(sorted(by_step) if is_numbered else by_step, 1):
        attempt = last_attempt(by_step[key])
        node = str(attempt[0].get("node") or "step")
        step = Step(key if is_numbered else place, node, facts_of(attempt, with_replies=True))
        steps.append((attempt[0].get("superstep") or ("alone", place), step))
        endings.append(str(attempt[-1].get("outcome")))
    errors = [step.facts["error"] for _, step in steps if "error" in step.facts]
    return Run(
        id,
        [[step for _, step in group] for _, group in groupby(steps, lambda pair: pair[0])],
        next((status for end, status in _ENDINGS.items() if end in endings), "ended"),
        _usage(events, endings.count("done")),
        errors[0] if errors else None,
        source=next(filter(None, map(_source_in, events)), None),
        task=next((str(e["objective"]) for e in events if e.get("objective")), None),
    )


def _usage(events: Sequence[Event], steps: int) -> Usage:
    replies = [event for event in events if event["type"] == "llm_response"]
    return Usage(
        input_tokens=sum(event.get("prompt_tokens") or 0 for event in replies),
        output_tokens=sum(event.get("completion_tokens") or 0 for event in replies),
        usd=round(sum(e["usd"] for e in replies if isinstance(e.get("usd"), int | float)), 9),
        steps=steps,
    )


def _source_in(event: Event) -> str | None:
    with suppress(KeyError, TypeError):
        return str(event["detail"]["rerun"]["of"])
    return None
