"""The writes that a rerun makes itself: a thread's state at its start, and a fork's edits."""

from collections.abc import Collection
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.channels import LastValue
from langgraph.graph.message import add_messages

from keryx.contracts.encoding import dumps
from keryx.contracts.errors import did_you_mean
from keryx.graph.codec import decode, encode
from keryx.graph.state import JOIN, REPLACE, GraphState
from keryx.graph.superstep import contents_of
from keryx.graph.task import NodeTask
from keryx.graph.writes import encode_writes, usable
from keryx.rerun.playback import Playback
from keryx.rerun.tool_nodes import is_tool_node
from keryx.runtime import StepError

_WRITER = "The fork's edit"


def thread_start(state: GraphState, snapshot: bytes) -> bytes:
    """As writes, so that from here on the rerun needs nothing of the thread."""
    began = GraphState.restore(state.program, state.job, snapshot)
    began.next_tasks()  # raises if its first nodes are gone
    return encode([[REPLACE, began.values(began.channels)]])


def stops_before(playback: Playback, superstep: int) -> bool:
    """Whether a fork has writes to make between that superstep and the one before."""
    return _kept_update(playback, superstep) is not None or _is_edited(playback, superstep)


def join_writes(state: GraphState, playback: Playback) -> bytes | None:
    """What a person gave the source at this point, and then what the fork changes."""
    superstep, spec = playback.place[0], playback.spec
    kept = _kept_update(playback, superstep)
    if not _is_edited(playback, superstep):
        return kept
    program = state.program
    _check_keys([*spec.update, *spec.replace], program.state_keys)
    try:
        update = usable(program, _WRITER, list(spec.update.items()))
        # All as whole values, since a key may take only one write at a time.
        before = state.folded([(superstep, JOIN, None, kept)]) if kept else state
        whole = before.updated_with(update).values(spec.update)
        whole |= {key: _replacement(state, key, value) for key, value in spec.replace.items()}
    except Exception as error:
        message = f"The edit does not fit the state. {type(error).__name__}: {error}"
        raise StepError("invalid_edit", message) from None
    writes = [*map(tuple, decode(kept) if kept else ()), (REPLACE, whole)]
    return encode_writes(_WRITER, writes, {}, playback.step.settings)


def give_result(task: NodeTask, state: GraphState, node: str, value: Any) -> None:
    """The node does not run. Its edges are followed as if it had returned the value."""
    bound: Any = state.program.graph.nodes[node].bound
    if is_tool_node(bound) and not (isinstance(value, dict) and bound._messages_key in value):
        calls, input_type = bound._parse_input(task.input)
        if len(calls) != 1:
            raise StepError(
                "invalid_edit",
                f"Node {node!r} makes {len(calls)} calls here, so its result must be an object "
                f"with their {bound._messages_key!r}.",
            )
        text = value if isinstance(value, str) else dumps(value)
        message = ToolMessage(text, name=calls[0]["name"], tool_call_id=calls[0]["id"])
        value = bound._combine_tool_outputs([message], input_type)
    elif "__root__" not in state.program.state_keys:
        if not isinstance(value, dict):
            raise StepError("invalid_edit", f"The result of node {node!r} must be a JSON object.")
        _check_keys(value, state.program.state_keys)
    task.stand_in, task.is_idempotent = RunnableLambda(lambda _: value), True


def _kept_update(playback: Playback, superstep: int) -> bytes | None:
    source, forked = playback.source, playback.forked
    if source is None or forked is None or superstep > forked.superstep:
        return None
    join = source.by_place.get((superstep, JOIN, None))
    return join.writes if join else None


def _is_edited(playback: Playback, superstep: int) -> bool:
    forked, spec = playback.forked, playback.spec
    return bool(forked and forked.superstep == superstep and (spec.update or spec.replace))


def _replacement(state: GraphState, key: str, value: Any) -> Any:
    """Messages come as JSON, and it is their reducer that makes them objects."""
    program, channel = state.program, state.channels[key]
    held = channel.get() if channel.is_available() else None
    has_messages = isinstance(held, list) and any(isinstance(m, BaseMessage) for m in held)
    if type(channel) is LastValue or not (
        has_messages or getattr(channel, "operator", None) is add_messages
    ):
        return value
    empty = GraphState.holding(program, state.job, {})
    return contents_of(empty.updated_with(usable(program, _WRITER, [(key, value)])).channels[key])


def _check_keys(keys: Collection[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            message = f"The state has no key {key!r}.{did_you_mean(key, known)}"
            raise StepError("invalid_edit", message)
