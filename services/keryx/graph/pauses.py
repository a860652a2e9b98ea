"""Static interrupts: `interrupt_before` and `interrupt_after`. A join step of its own waits."""

from collections.abc import Sequence
from typing import Any

from keryx.graph.state import GraphState, Task
from keryx.graph.writes import RESUMED, encode_writes, usable
from keryx.runtime import RunningStep, WaitSignal


def pause_at(state: GraphState, tasks: Sequence[Task]) -> dict[str, Any] | None:
    """Why the job is to wait before these tasks, if it is."""
    program = state.program
    if not tasks or not (program.stops_before or program.stops_after):
        return None
    before = sorted(program.stops_before.intersection(task.node for task in tasks))
    after = sorted(program.stops_after.intersection(state.ran))
    return {"before": before, "after": after} if before or after else None


def writes_on_resuming(state: GraphState, pause: dict[str, Any], step: RunningStep) -> bytes:
    """Waits for an answer. One like `{"update": {…}}` also changes the state."""
    answer = step.answers[-1].value if step.answers else None
    update = answer.get("update", {}) if isinstance(answer, dict) else {}
    problem = _problem(state, update) if step.answers else None
    if not step.answers or problem:
        shown = pause | {"state": state.output()} | ({"problem": problem} if problem else {})
        raise WaitSignal("interrupt", shown)
    writes = usable(state.program, "The answer", list(update.items()))
    return encode_writes("The answer", [*writes, RESUMED], state.channels, step.settings)


def _problem(state: GraphState, update: Any) -> str | None:
    if not isinstance(update, dict):
        return "The update must be an object."
    if unknown := update.keys() - state.program.state_keys:
        return f"The state has no key {min(unknown)!r}."
    try:
        state.updated_with(list(update.items()))
    except Exception as error:
        return f"The update does not fit. {type(error).__name__}: {error}"
    return None
