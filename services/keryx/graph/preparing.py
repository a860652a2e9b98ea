"""A task's input and config, with all that LangGraph gives a node."""

import hashlib
import time
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any, NamedTuple, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys
from langgraph._internal._config import merge_configs
from langgraph._internal._scratchpad import PregelScratchpad
from langgraph.channels import LastValue
from langgraph.pregel._algo import _proc_input
from langgraph.pregel._io import read_channels
from langgraph.pregel.main import _coerce_context
from langgraph.runtime import ExecutionInfo, RunControl, Runtime
from pydantic import ValidationError

from keryx.contracts.encoding import as_uuid
from keryx.contracts.messages import Job
from keryx.contracts.reruns import RerunJob
from keryx.graph.isolation import is_immutable, isolated
from keryx.graph.state import GraphState
from keryx.graph.superstep import Channel, contents_of, copied, isolated_channel
from keryx.runtime import StepError, graph_changed

Place = tuple[int, str, int | None]  # superstep, node, place among the Sends


class Prepared(NamedTuple):
    input: Any
    config: RunnableConfig
    writes: deque[tuple[str, Any]]
    timeout: Any  # LangGraph's policy


def prepare(
    state: GraphState, place: Place, stop: int, attempt: int, resumes: list[Any], store: Any
) -> Prepared:
    superstep, name, send = place
    program, job = state.program, state.job
    if not _is_due(state, name, send):
        how = "no longer due here" if name in program.nodes else "gone"
        raise graph_changed(f"its node {name!r} is {how}")
    graph, node = program.graph, program.graph.nodes[name]
    # From the place alone, so that every attempt finds the same subgraphs in the journal.
    task_id = as_uuid(hashlib.blake2b(f"{job.id}/{place}".encode(), digest_size=16).hexdigest())
    namespace = f"{name}{keys.NS_END}{task_id}"
    scratchpad = PregelScratchpad(
        step=superstep,
        stop=stop,
        resume=resumes,
        get_null_resume=_no_resume,
        call_counter=count().__next__,
        interrupt_counter=count().__next__,
        subgraph_counter=count().__next__,
    )
    channels = _PrivateChannels(state)
    read_state = partial(
        _proc_input,
        *(node, program.managed, channels),
        for_execution=True,
        scratchpad=scratchpad,
        input_cache=None,
    )
    writes: deque[tuple[str, Any]] = deque()
    path: tuple[Any, ...]
    if send is None:
        given, timeout = read_state(), node.timeout
        path, triggers = (keys.PULL, name), tuple(sorted(node.triggers))
    else:
        given, timeout = isolated(state.sends[send].arg), state.sends[send].timeout or node.timeout
        path, triggers = (keys.PUSH, send, False), (keys.PUSH,)

    def read(select: list[str] | str, fresh: bool = False) -> Any:
        wanted = [select] if isinstance(select, str) else select
        chosen = {key: channels[key] for key in wanted if key not in program.managed}
        if fresh:  # as LangGraph's local_read would, without copying what the node did not write to
            for key, channel in chosen.items():
                values = [value for to, value in writes if to == key]
                if values or key not in program.steady_keys:
                    chosen[key] = copied(channel)
                    chosen[key].update(values)
        if isinstance(select, str):
            return read_channels(chosen, select)
        found = {key: channel.get() for key, channel in chosen.items() if channel.is_available()}
        for key, managed in program.managed.items():
            if key in select:
                found[key] = managed.get(scratchpad)
        return found

    own = configurable_of(job)
    thread = own["thread_id"]
    runtime: Runtime[Any] = Runtime(
        context=_typed_context(graph.context_schema, job.context) if job.context else None,
        store=store,
        execution_info=ExecutionInfo(
            task_id, namespace, task_id, thread, None, attempt, time.time()
        ),
        control=RunControl(),
    )
    config: RunnableConfig = {
        "recursion_limit": program.recursion_limit,
        "metadata": {
            "thread_id": thread,
            "langgraph_step": superstep,
            "langgraph_node": name,
            "langgraph_triggers": triggers,
            "langgraph_path": path,
            "langgraph_checkpoint_ns": namespace,
            **(node.metadata or {}),
        },
        "configurable": {
            **own,
            keys.CONFIG_KEY_TASK_ID: task_id,
            keys.CONFIG_KEY_SEND: writes.extend,
            keys.CONFIG_KEY_READ: read,
            keys.CONFIG_KEY_READ_STATE: None if send is None else read_state,
            keys.CONFIG_KEY_CHECKPOINT_MAP: {"": task_id},
            keys.CONFIG_KEY_CHECKPOINT_ID: None,
            keys.CONFIG_KEY_CHECKPOINT_NS: namespace,
            keys.CONFIG_KEY_SCRATCHPAD: scratchpad,
            keys.CONFIG_KEY_RUNTIME: runtime,
            keys.CONFIG_KEY_DURABILITY: "sync",
            keys.CONFIG_KEY_RESUMING: True,  # a subgraph that the journal lacks starts all the same
            keys.CONFIG_KEY_CALL: _refuse_task,
        },
    }
    if node.tags:
        config["tags"] = list(node.tags)
    return Prepared(
        given, merge_configs(graph.config, config) if graph.config else config, writes, timeout
    )


def configurable_of(job: Job) -> dict[str, Any]:
    # A sender must not reach LangGraph's own switches.
    own = {
        k: isolated(v) for k, v in job.context.items() if not k.startswith(("__", "checkpoint_"))
    }
    thread = job.rerun.thread if type(job) is RerunJob else job.thread
    return own | {"thread_id": thread or job.id}


class _PrivateChannels(Mapping[str, Channel]):
    """Copies a state key only when it is read: a Send's node usually reads none."""

    def __init__(self, state: GraphState) -> None:
        self._shared = state.channels
        self._state_keys = state.program.state_keys
        self._copies: dict[str, Channel] = {}

    def __getitem__(self, key: str) -> Channel:
        if (channel := self._copies.get(key)) is None:
            channel = self._shared[key]
            is_plain = type(channel) is LastValue and is_immutable(contents_of(channel))
            if key in self._state_keys and not is_plain:
                channel = isolated_channel(channel)
            self._copies[key] = channel
        return channel

    def __contains__(self, key: object) -> bool:
        return key in self._shared

    def __iter__(self) -> Iterator[str]:
        return iter(self._shared)

    def __len__(self) -> int:
        return len(self._shared)


def _is_due(state: GraphState, node: str, send: int | None) -> bool:
    if send is None:
        return node in state.due_nodes()
    return (
        node in state.program.nodes and send < len(state.sends) and state.sends[send].node == node
    )


def _typed_context(schema: Any, context: dict[str, Any]) -> Any:
    """The errors that this may raise quote the context, which can hold credentials."""
    try:
        return _coerce_context(schema, isolated(context))
    except ValidationError as error:
        cause = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['type']}" for e in error.errors())
    except Exception as error:
        cause = f"{type(error).__name__}, given the keys {', '.join(context)}"
    raise StepError("invalid_state", f"The job's context does not fit {schema.__name__}: {cause}.")


def _no_resume(consume: bool = False) -> None:
    """Every answer is to one task's question."""


def _refuse_task(*args: Any, **options: Any) -> NoReturn:
    raise StepError("unsupported", "A node called a @task. Make that a node, or a plain function.")
