"""Running a node without LangChain's callbacks, which cost more than all else when none listens."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from typing import Any, cast
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import CONFIG_KEY_SEND
from langgraph._internal._runnable import RunnableCallable
from langgraph.graph._branch import BranchSpec
from langgraph.pregel import Pregel
from langgraph.pregel._read import DEFAULT_BOUND, PregelNode
from langgraph.pregel._write import (
    PASSTHROUGH,
    ChannelWrite,
    ChannelWriteEntry,
    ChannelWriteTupleEntry,
)

_Writer = Callable[[Any, RunnableConfig], Awaitable[object]]

_NO_RUN = UUID(int=0)  # dispatch_custom_event wants to be inside one


class UntracedNode:
    def __init__(self, node: PregelNode) -> None:
        self._node = node  # its runnable may yet be given a guard
        self._writers = [_untraced(writer) for writer in node.flat_writers]

    async def ainvoke(
        self, input: Any, config: RunnableConfig, stand_in: Runnable[Any, Any] | None = None
    ) -> None:
        config["callbacks"] = AsyncCallbackManager([], parent_run_id=_NO_RUN)
        token = var_child_runnable_config.set(config)
        try:
            bound = self._node.bound if stand_in is None else stand_in
            output = input if bound is DEFAULT_BOUND else await bound.ainvoke(input, config)
            for write in self._writers:
                await write(output, config)
        finally:
            var_child_runnable_config.reset(token)


def untraced_nodes(graph: Pregel[Any, Any, Any, Any]) -> dict[str, UntracedNode]:
    return {name: UntracedNode(node) for name, node in graph.nodes.items()}


@cache
def is_anyone_listening() -> bool:
    """LangSmith and instrumentation libraries add their handlers to every callback manager."""
    return any(not handler.ignore_chain for handler in AsyncCallbackManager.configure().handlers)


def _untraced(writer: Runnable[Any, Any]) -> _Writer:
    if type(writer) is ChannelWrite and all(map(_is_plain, writer.writes)):
        return partial(_write, writer.writes)
    branch = getattr(getattr(writer, "afunc", None), "__self__", None)
    if not isinstance(branch, BranchSpec) or type(branch.path) is not RunnableCallable:
        return writer.ainvoke
    path = copy.copy(branch.path)  # so that the user's graph stays as it was
    path.trace = False
    return partial(branch._replace(path=path)._aroute, **cast(RunnableCallable, writer).kwargs)


def _is_plain(entry: Any) -> bool:
    """As a StateGraph makes them: one maps the node's output to writes, and an edge's is fixed."""
    if type(entry) is ChannelWriteTupleEntry:
        return entry.value is PASSTHROUGH
    return type(entry) is ChannelWriteEntry and entry == (entry.channel, None, False, None)


async def _write(entries: Sequence[Any], output: Any, config: RunnableConfig) -> None:
    writes: list[tuple[str, Any]] = []
    for entry in entries:
        if type(entry) is ChannelWriteEntry:
            writes.append((entry.channel, None))
        else:
            writes += entry.mapper(output) or ()
    config["configurable"][CONFIG_KEY_SEND](writes)
