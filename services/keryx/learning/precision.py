"""Tool precision: how few of a run's calls failed."""

from keryx.contracts.scores import Dimension
from keryx.guard.calls import fingerprint, has_failed
from keryx.learning.evidence import Events, Fields, distinct, less_for_each, line, place_of

_FOR_A_FAILURE = 0.2


def tool_precision(events: Events) -> Dimension:
    """1, less 0.2 for each call whose status is `failed`."""
    results = last_results(distinct(events))
    failures = [
        f"{place_of(result)}: {line(result.get('tool_name') or 'a tool', 80)} failed: "
        + line(result.get("error_message") or result.get("tool_output") or "no reason given")
        for result in results
        if has_failed(result)
    ]
    summary = f"{len(failures):,} of {len(results):,} calls failed."
    return less_for_each(_FOR_A_FAILURE, failures, summary if results else "No tool was called.")


def last_results(events: list[Fields]) -> list[Fields]:
    """One for each call. One that the engine tried again counts by how it ended."""
    found: dict[object, Fields] = {}
    for place, event in enumerate(events):
        if event.get("type") == "tool_result":
            names = (event.get("step_id"), event.get("tool_call_id"), event.get("tool_name"))
            found[(*names, fingerprint(event.get("tool_args"))) if all(names) else place] = event
    return list(found.values())
