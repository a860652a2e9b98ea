"""What the dimensions share: a trace's events, and evidence that is fit to store and show."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from keryx.contracts.events import Event
from keryx.contracts.scores import Dimension
from keryx.guard.calls import excerpt

Fields = Mapping[str, Any]
Events = Iterable[Event | Fields]

_MOST_LISTED = 20


def distinct(events: Events) -> list[Fields]:
    """As plain fields, and without repeats: the topic delivers an event at least once."""
    found: dict[object, Fields] = {}
    for place, event in enumerate(events):
        fields = event.model_dump(exclude_none=True) if isinstance(event, Event) else event
        found.setdefault((fields.get("event_id") or place, fields.get("type")), fields)
    return list(found.values())


def line(value: Any, most: int = 200) -> str:
    return " ".join(excerpt(value, most).split())


def less_for_each(fault: float, faults: Sequence[str], summary: str) -> Dimension:
    listed = list(faults[:_MOST_LISTED])
    if more := len(faults) - len(listed):
        listed.append(f"And {more:,} more.")
    return Dimension(value=max(0, round(1 - fault * len(faults), 6)), evidence=[summary, *listed])


def place_of(event: Fields) -> str:
    index = event.get("step_index")
    return line(event.get("step_id") or ("no step" if index is None else f"step-{index}"), 60)
