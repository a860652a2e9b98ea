"""Where two runs part ways, and which runs of two sets belong together."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from operator import attrgetter
from typing import Any

from keryx.contracts.encoding import clip, dumps
from keryx.contracts.messages import Outbound, Usage
from keryx.redaction import MASK, redact
from keryx.rerun.runs import Run, Step
from keryx.worker.publishable import masked

_ABSENT: Any = object()
_SHOWN = 200  # characters of a value
_LEAD = 40  # of them, before the first that differs
_SHORTEST_ID = 4  # a shorter one is likely to turn up in a text by chance
_PAIRED_BY = (
    *(("id", "id"), ("id", "source"), ("source", "id"), ("source", "source")),
    *(("task", "task"), ("file", "file")),
)
_Difference = tuple[list[str | int], Any, Any]


class Side(Outbound):
    """One run at the parting. It has no step if it had ended by then."""

    job: str
    step: int | None = None
    node: str | None = None
    tool: str | None = None
    arguments: Any = None
    value: str | None = None  # what it has at the path, round the first difference


class Parting(Outbound):
    path: str
    a: Side
    b: Side


class Ending(Outbound):
    id: str
    status: str
    error: dict[str, Any] | None
    output: str | None
    usage: Usage


class Comparison(Outbound):
    same: bool
    parting: Parting | None
    a: Ending
    b: Ending


def compare(a: Run, b: Run) -> Comparison:
    parting = _parting(a, b)
    if parting is None and a.output and b.output:
        found = _difference({"output": a.output[0]}, {"output": b.output[0]}, (a.id, b.id))
        parting = found and _described(found, (a, None), (b, None))
    return Comparison(same=parting is None, parting=parting, a=_ending(a), b=_ending(b))


def paired(
    a: Sequence[Run], b: Sequence[Run]
) -> tuple[list[tuple[Run, Run]], list[Run], list[Run]]:
    """The pairs, and the runs of each set that have no partner."""
    if len(a) == len(b) == 1:
        return [(a[0], b[0])], [], []
    partners: dict[int, int] = {}
    for names in _PAIRED_BY:
        left, right = map(attrgetter, names)
        taken, waiting = set(partners.values()), defaultdict(list)
        for place, run in reversed(list(enumerate(b))):
            if place not in taken and right(run) is not None:
                waiting[right(run)].append(place)
        for place, run in enumerate(a):
            if place not in partners and waiting[left(run)]:
                partners[place] = waiting[left(run)].pop()
    taken = set(partners.values())
    return (
        [(a[one], b[other]) for one, other in sorted(partners.items())],
        [run for place, run in enumerate(a) if place not in partners],
        [run for place, run in enumerate(b) if place not in taken],
    )


def _parting(a: Run, b: Run) -> Parting | None:
    for ours, theirs in zip_longest(a.supersteps, b.supersteps, fillvalue=list[Step]()):
        for one, other in _matched(ours, theirs, (a.id, b.id)):
            if one and other and one.child and other.child:
                inside = _parting(one.child, other.child) if _is_same_call(one, other) else None
                if inside:
                    return inside
            if found := _difference(_content(one), _content(other), (a.id, b.id)):
                return _described(found, (a, one), (b, other))
    return None


def _matched(
    ours: Sequence[Step], theirs: Sequence[Step], ids: tuple[str, str]
) -> Iterator[tuple[Step | None, Step | None]]:
    """Siblings by what they did, and failing that by what they were to do."""
    left, right, pairs = list(ours), list(theirs), []
    keys: list[Callable[[Step, str], str]] = [
        lambda step, _: dumps(_content(step)),
        lambda step, id: _without(dumps(_content(step)), id),
        lambda step, _: dumps([step.node, _call(step)]),
        lambda step, _: step.node,
    ]
    for key in keys:
        waiting = defaultdict(list)
        for step in reversed(right):
            waiting[key(step, ids[1])].append(step)
        found = [(s, same.pop() if (same := waiting[key(s, ids[0])]) else None) for s in left]
        pairs += [(step, other) for step, other in found if other]
        left = [step for step, other in found if not other]
        right = sorted((s for rest in waiting.values() for s in rest), key=attrgetter("index"))
    yield from sorted(pairs, key=lambda pair: pair[0].index)
    yield from zip_longest(left, right)


def _content(step: Step | None) -> dict[str, Any]:
    return {"node": step.node, **step.facts} if step else {}


def _call(step: Step) -> list[Any]:
    return [(call["tool"], call["arguments"]) for call in step.facts.get("tools", ())]


def _is_same_call(one: Step, other: Step) -> bool:
    return _call(one) == _call(other)


def _without(text: str, id: str) -> str:
    return text.replace(id, "\0") if len(id) >= _SHORTEST_ID and not id.isdigit() else text


def _difference(a: Any, b: Any, ids: tuple[str, str]) -> _Difference | None:
    """The first, with the path to it. A text may differ in the id of its own job."""
    parts: Iterator[tuple[Any, Any, Any]]
    if isinstance(a, dict) and isinstance(b, dict):
        parts = ((key, a.get(key, _ABSENT), b.get(key, _ABSENT)) for key in a | b)
    elif isinstance(a, list) and isinstance(b, list):
        parts = ((n, *pair) for n, pair in enumerate(zip_longest(a, b, fillvalue=_ABSENT)))
    elif isinstance(a, str) and isinstance(b, str):
        return None if a == b or _without(a, ids[0]) == _without(b, ids[1]) else ([], a, b)
    else:
        is_same = a == b and isinstance(a, bool) == isinstance(b, bool)  # 1 is 1.0, but not true
        return None if is_same else ([], a, b)
    for key, one, other in parts:
        if found := _difference(one, other, ids):
            return [key, *found[0]], found[1], found[2]
    return None


def _described(
    found: _Difference, a: tuple[Run, Step | None], b: tuple[Run, Step | None]
) -> Parting:
    path, *values = found
    is_secret = any(masked({key: 0}).get(key) == MASK for key in path if isinstance(key, str))
    texts = [None if v is _ABSENT else MASK if is_secret else _whole_text(v) for v in values]
    shared = os.path.commonprefix([text or "" for text in texts])  # noqa: RUF071 - not of paths
    start = max(len(shared) - _LEAD, 0)
    sides = []
    for (run, step), text in zip((a, b), texts, strict=True):
        fields: dict[str, Any] = {"step": step.index, "node": step.node} if step else {}
        if step and (calls := _call(step)):
            place = path[1] if path[0] == "tools" and len(path) > 1 else 0
            fields["tool"], arguments = calls[min(int(place), len(calls) - 1)]
            fields["arguments"] = masked(arguments)
        shown = text and "…" * bool(start) + clip(text[start:], _SHOWN)
        sides.append(Side(job=run.id, value=shown, **fields))
    where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return Parting(path=masked(where[1:]), a=sides[0], b=sides[1])


def _whole_text(value: Any) -> str:
    """Without secrets. A text is not cut yet, as its difference may lie far in."""
    return redact(value) if isinstance(value, str) else dumps(masked(value))


def _ending(run: Run) -> Ending:
    output = clip(_whole_text(run.output[0]), 10 * _SHOWN) if run.output else None
    return Ending(
        id=run.id, status=run.status, error=masked(run.error), output=output, usage=run.usage
    )
