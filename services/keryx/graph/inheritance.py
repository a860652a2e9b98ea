"""The state that a job starts from: whatever its thread was last left with."""

import logging
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from keryx.contracts.errors import did_you_mean
from keryx.contracts.messages import Job
from keryx.graph.codec import decode
from keryx.graph.program import Program
from keryx.graph.state import Entry, GraphState
from keryx.runtime import StepError

log = logging.getLogger("keryx")

_CANCELLED = "This call was cancelled before it gave a result. It may or may not have taken effect."


def inherited(
    program: Program,
    job: Job,
    snapshot: bytes | None,
    seed: Mapping[str, Any] | None,
    was_cut_short: bool,
    entries: Iterable[Entry],
) -> GraphState:
    if seed:
        values = _seeded(program, job, seed)
    elif was_cut_short and snapshot:
        left = _as_far_as_it_folds(GraphState.restore(program, job, snapshot), entries)
        values = {k: _closed(v) for k, v in left.values(program.thread_keys).items()}
    else:
        values = decode(snapshot)[0] if snapshot else {}
    return GraphState.holding(program, job, values)


def _seeded(program: Program, job: Job, seed: Mapping[str, Any]) -> dict[str, Any]:
    for key in seed.keys() - program.thread_keys:
        raise StepError(
            "invalid_state",
            f"Thread {job.thread!r} was seeded with {key!r}, which its state does not have."
            f"{did_you_mean(key, program.thread_keys)} Seed it again, then retry the job.",
        )
    state = GraphState.holding(program, job, {}).updated_with(list(seed.items()))
    return state.values(program.thread_keys)


def _as_far_as_it_folds(state: GraphState, entries: Iterable[Entry]) -> GraphState:
    """Its last writes may be the very reason that the job failed."""
    for _, superstep in groupby(entries, key=lambda entry: entry[0]):
        try:
            state = state.folded(superstep)
        except Exception as error:
            log.warning("The thread drops its last job's final writes: %s", type(error).__name__)
            break
    return state


def _closed(value: Any) -> Any:
    """Model servers refuse a conversation in which a tool call has no result."""
    if not isinstance(value, list):
        return value
    answered = set()
    for message in reversed(value):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            return value + [
                ToolMessage(
                    _CANCELLED,
                    name=call["name"],
                    tool_call_id=call["id"],
                    id=f"cancelled-{message.id}-{call['id']}",
                    status="error",
                )
                for call in message.tool_calls
                if call["id"] not in answered
            ]
        else:
            break
    return value
