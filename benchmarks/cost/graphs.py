"""The workload as LangGraphs. keryx and LangGraph's own saver run the very same ones."""

import operator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Send

from benchmarks.cost.workload import entry

ROLES = ("planner", "executor", "tool", "evaluator")
Builder = StateGraph[Any, Any, Any, Any]


class Texts(TypedDict):
    steps: int
    history: Annotated[list[Any], operator.add]


class Messages(TypedDict):
    steps: int
    history: Annotated[list[Any], add_messages]


def _ring(state: type, item: Any) -> Builder:
    """Consecutive steps are on different roles. The tool's are not idempotent, as by default."""

    async def step(_: Any) -> dict[str, Any]:
        return {"history": [item(entry())]}

    async def goes_on(so_far: Any) -> bool:
        return bool(len(so_far["history"]) < so_far["steps"])

    graph: Builder = StateGraph(state).add_edge(START, ROLES[0])
    for role, following in zip(ROLES, (*ROLES[1:], ROLES[0]), strict=True):
        graph.add_node(role, step)
        graph.add_conditional_edges(role, goes_on, {True: following, False: END})
    return graph


def _fan() -> Builder:
    async def task(number: int) -> dict[str, Any]:
        return {"history": [number]}

    graph: Builder = StateGraph(Texts).add_node(task)
    return graph.add_conditional_edges(
        START, lambda s: [Send("task", n) for n in range(s["steps"])]
    )


GRAPHS = {"texts": _ring(Texts, str), "messages": _ring(Messages, AIMessage), "fan": _fan()}
