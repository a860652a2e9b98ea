"""The graphs inside a node, and keeping their nodes with effects from running twice."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER, NS_SEP
from langgraph.errors import ParentCommand
from langgraph.pregel import Pregel
from langgraph.pregel._read import PregelNode

from keryx.graph.journal import Journal
from keryx.runtime import running_step

AnyGraph = Pregel[Any, Any, Any, Any]


def inner_graphs(node: PregelNode) -> Iterator[AnyGraph]:
    """At any depth."""
    # LangGraph leaves out one with checkpointer=False.
    found: list[Any] = [*node.subgraphs] or [node.bound]
    for graph in found:
        if isinstance(graph, Pregel):
            yield graph
            for inner in graph.nodes.values():
                yield from inner_graphs(inner)


def guard_effects(
    node: PregelNode, has_effect: Callable[[str, PregelNode], bool]
) -> set[int] | None:
    """Returns the ids of the guards. None: an effect is where no journal is kept."""
    guards = set()
    graphs = list(inner_graphs(node))
    for graph in graphs:
        for name, inner in graph.nodes.items():
            if not has_effect(name, inner):
                continue
            if any(other.checkpointer is False for other in graphs):
                return None
            if not isinstance(inner.bound, _Guard):
                inner.bound = _Guard(inner.bound)
                vars(inner).pop("node", None)  # cached, with the bare runnable in it
            guards.add(id(inner.bound))
    return guards


class _Guard(Runnable[Any, Any]):
    """Does nothing outside a step's subgraph, so the user's graph still runs anywhere."""

    def __init__(self, guarded: Runnable[Any, Any]) -> None:
        self._guarded = guarded
        self.name = guarded.name

    def __getattr__(self, name: str) -> Any:
        if name == "_guarded":
            raise AttributeError(name)
        return getattr(self._guarded, name)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if not config or (journal := self._journal(config)) is None:
            return self._as_ruled(input, config)[0].invoke(input, config, **kwargs)
        if settled := journal.settled_call(config):
            return settled.get("result")
        runnable, has_effect = self._as_ruled(input, config)
        if not has_effect:
            return runnable.invoke(input, config, **kwargs)
        journal.begin_call(config).result()
        try:
            return runnable.invoke(input, config, **kwargs)
        except ParentCommand:
            raise
        except Exception as error:
            journal.end_call(config, error).result()
            raise

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if not config or (journal := self._journal(config)) is None:
            return await self._as_ruled(input, config)[0].ainvoke(input, config, **kwargs)
        if settled := journal.settled_call(config):
            return settled.get("result")
        runnable, has_effect = self._as_ruled(input, config)
        if not has_effect:
            return await runnable.ainvoke(input, config, **kwargs)
        await asyncio.wrap_future(journal.begin_call(config))
        try:
            return await runnable.ainvoke(input, config, **kwargs)
        except ParentCommand:
            raise
        except Exception as error:
            await asyncio.wrap_future(journal.end_call(config, error))
            raise

    def _as_ruled(
        self, input: Any, config: RunnableConfig | None
    ) -> tuple[Runnable[Any, Any], bool]:
        """What is to run, and whether that has the effect. A rerun's rules need no journal."""
        step = running_step.get(None)
        if step is None or (rerun := step.rerun) is None or rerun.in_subgraph is None:
            return self._guarded, True
        name = (config or {}).get("metadata", {}).get("langgraph_node", self.name)
        ruled: tuple[Runnable[Any, Any], bool] = rerun.in_subgraph(name, self._guarded, input)
        return ruled

    def _journal(self, config: RunnableConfig) -> Journal | None:
        configurable = config.get("configurable", {})
        journal = configurable.get(CONFIG_KEY_CHECKPOINTER)
        is_ours = isinstance(journal, Journal) and id(self) in journal.guards
        return journal if is_ours and NS_SEP in configurable["checkpoint_ns"] else None
