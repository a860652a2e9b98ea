"""Running a node without LangChain's callbacks, which cost more than all else when none listens."""

import copy
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._runnable import RunnableCallable
from langgraph.graph._branch import BranchSpec
from langgraph.pregel import Pregel
from langgraph.pregel._read import DEFAULT_BOUND, PregelNode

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
            for writer in self._writers:
                output = await writer.ainvoke(output, config)
        finally:
            var_child_runnable_config.reset(token)


def untraced_nodes(graph: Pregel[Any, Any, Any, Any]) -> dict[str, UntracedNode]:
    return {name: UntracedNode(node) for name, node in graph.nodes.items()}


@cache
def is_anyone_listening() -> bool:
    """LangSmith and instrumentation libraries add their handlers to every callback manager."""
    return any(not handler.ignore_chain for handler in AsyncCallbackManager.configure().handlers)


def _untraced(writer: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Copies, so that the user's graph stays as it was."""
    branch = getattr(getattr(writer, "afunc", None), "__self__", None)
    if not isinstance(branch, BranchSpec) or type(branch.path) is not RunnableCallable:
        return writer
    path: Any = copy.copy(branch.path)
    quiet: Any = copy.copy(writer)
    path.trace = False
    quiet.afunc = branch._replace(path=path)._aroute
    return quiet  # type: ignore[no-any-return]
