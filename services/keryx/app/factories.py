"""From a graph, or a function that makes one, to its program."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import replace
from typing import Any

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from keryx.contracts.errors import KeryxError, UsageError
from keryx.contracts.messages import Job
from keryx.graph.preparing import configurable_of
from keryx.graph.program import Graph, Program
from keryx.passing import will_pass
from keryx.redaction import redact
from keryx.runtime import StepError


def program_of(name: str, source: Any, idempotent: Mapping[str, bool]) -> Program:
    def build(graph: Any) -> Program:
        return Program(f"graph:{name}", _compiled(name, graph), idempotent=idempotent)

    if not callable(source) or isinstance(source, type):
        return build(source)
    takes_config = _takes_config(name, source)
    try:
        made = _make(source, {"configurable": {}} if takes_config else None)
    except KeryxError:
        raise
    except Exception as error:
        given = " It is first called with an empty `configurable`." if takes_config else ""
        cause = redact(f"{type(error).__name__}: {error}")
        raise UsageError(f"The factory of graph {name!r} raised {cause}.{given}") from None
    offered = build(made)

    async def for_job(job: Job) -> Program:
        try:
            graph = await asyncio.to_thread(source, {"configurable": configurable_of(job)})
            own = build(await graph if inspect.isawaitable(graph) else graph)
        except Exception as error:
            message = f"The factory of graph {name!r} raised {type(error).__name__}: {error}"
            raise StepError("factory_error", message, retryable=bool(will_pass(error))) from None
        own.store, own.policy, own.run_rerun = offered.store, offered.policy, offered.run_rerun
        for key, node in own.nodes.items():  # no other pool is known to have workers
            if node.role not in offered.offer.roles:
                own.nodes[key] = replace(node, role=offered.offer.entry_role)
        return own

    offered.for_job = for_job if takes_config else None
    return offered


def _takes_config(name: str, factory: Callable[..., Any]) -> bool:
    parameters = list(inspect.signature(factory).parameters.values())
    required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    if len(required) > 1 or any("ServerRuntime" in str(p.annotation) for p in required):
        raise UsageError(f"The factory of graph {name!r} must take a config, or nothing.")
    return bool(required or (parameters and parameters[0].name == "config"))


def _make(factory: Callable[..., Any], config: dict[str, Any] | None) -> Any:
    made = factory() if config is None else factory(config)
    if not inspect.iscoroutine(made):
        return made
    with ThreadPoolExecutor(1) as thread:  # this one may be running a loop
        return thread.submit(asyncio.run, made).result()


def _compiled(name: str, graph: Any) -> Graph:
    if isinstance(graph, StateGraph):
        return graph.compile()
    if isinstance(graph, CompiledStateGraph):
        return graph
    if isinstance(graph, Pregel):
        why = "it is an @entrypoint of the functional API, or a bare Pregel"
    elif isinstance(graph, AbstractContextManager | AbstractAsyncContextManager):
        why = "its factory is a context manager, which cannot stay open across processes"
    else:
        why = f"it is a {type(graph).__name__}, not a StateGraph"
    raise UsageError(f"The graph {name!r} cannot run: {why}.")
