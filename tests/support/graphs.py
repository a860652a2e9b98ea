"""Ordinary LangGraphs that know nothing of keryx."""

import enum
import operator
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.runtime import Runtime
from langgraph.types import Command, Send
from pydantic import BaseModel


class Trail(TypedDict, total=False):
    n: int
    trail: Annotated[list[Any], operator.add]


def leaves(mark):
    return lambda state: {"trail": [mark]}


def loop():
    graph = StateGraph(Trail).add_edge(START, "planner").add_edge("planner", "evaluator")
    graph.add_node("planner", lambda s: {"trail": [len(s["trail"])]})
    graph.add_node("evaluator", lambda s: {})
    return graph.add_conditional_edges(
        "evaluator", lambda s: END if len(s["trail"]) >= s["n"] else "planner"
    )


def diamond():
    graph = StateGraph(Trail)
    for name in ("a", "b", "b2", "tools", "joined"):
        graph.add_node(name, leaves(name))
    graph.add_node("last", leaves("last"), defer=True).add_edge("a", "last")
    graph.add_edge(START, "a").add_edge("a", "b").add_edge("a", "tools").add_edge("b", "b2")
    return graph.add_edge(["b2", "tools"], "joined")


def map_reduce():
    graph = StateGraph(Trail)
    graph.add_node("square", lambda n: {"trail": [n * n]})
    graph.add_node("evaluator", lambda s: {"n": sum(s["trail"])})
    graph.add_conditional_edges(START, lambda s: [Send("square", n) for n in range(s["n"])])
    return graph.add_edge("square", "evaluator")


def commands():
    inner = StateGraph(Trail).add_edge(START, "up")
    inner.add_node("up", lambda s: Command(graph=Command.PARENT, goto="end", update={"n": 7}))
    graph = StateGraph(Trail).add_edge(START, "first")
    graph.add_node("first", lambda s: Command(goto="inner", update={"trail": ["first"]}))
    return graph.add_node("inner", inner.compile()).add_node("end", leaves("end"))


def chat():
    def reply(state):
        return {"messages": [AIMessage(f"{len(state['messages'])} so far")]}

    return StateGraph(MessagesState).add_node("reply", reply).add_edge(START, "reply")


def forgetful():
    graph = StateGraph(MessagesState).add_edge(START, "planner").add_edge("planner", "evaluator")
    graph.add_node("planner", lambda s: {"messages": [("ai", "draft"), ("ai", "final")]})
    return graph.add_node("evaluator", lambda s: {"messages": [RemoveMessage(s["messages"][1].id)]})


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Order:
    total: Decimal
    placed: datetime
    lines: list[tuple[str, int]] = field(default_factory=list)


class Typed(BaseModel):
    order: Order | None = None
    extra: dict[Any, Any] = {}
    seen: str = ""


def typed():
    def write(state):
        order = Order(Decimal("1.10"), datetime(2026, 1, 2, tzinfo=UTC), [("tea", 2)])
        return {"order": order, "extra": {1: Colour.RED, (2, 3): {4}, "big": 2**80}}

    graph = StateGraph(Typed).add_edge(START, "planner").add_edge("planner", "evaluator")
    graph.add_node("planner", write)
    return graph.add_node("evaluator", lambda s: {"seen": repr(s), "extra": {}})


@dataclass
class Customer:
    name: str


class Greeting(TypedDict, total=False):
    text: str
    left: RemainingSteps


def with_context():
    def greet(state, config, runtime: Runtime[Customer]):
        return {"text": f"{runtime.context} {config['configurable']['name']} {state['left']}"}

    graph = StateGraph(Greeting, context_schema=Customer)
    return graph.add_node("greet", greet).add_edge(START, "greet")


def meddling():
    def meddle(state):
        state["trail"][0]["by"] = "meddler"
        state["trail"].append("smuggled")
        return {}

    graph = StateGraph(Trail).add_edge(START, "write").add_edge("write", "meddle")
    graph.add_node("write", leaves({"by": "writer"})).add_node("meddle", meddle)
    return graph.add_node("read", leaves("read")).add_edge("meddle", "read")


def awkward():
    def nested(depth):
        return [nested(depth - 1)] if depth else 0

    makers = {
        "lock": threading.Lock,
        "huge": lambda: "x" * 17 * 2**20,
        "five megabytes": lambda: "x" * 5_000_000,
        "many digits": lambda: 10**5000,
        "deep": lambda: nested(120),
        "half a character": lambda: "a\ud800b",
    }
    graph = StateGraph(Trail).add_edge(START, "make")
    return graph.add_node("make", lambda s: {"trail": [makers[s["trail"][0]]()]})


def collision():
    graph = StateGraph(Trail).add_edge(START, "a").add_edge(START, "b")
    return graph.add_node("a", lambda s: {"n": 1}).add_node("b", lambda s: {"n": 2})


GRAPHS = {
    make.__name__: make().compile()
    for make in (
        *(loop, diamond, map_reduce, commands, chat, forgetful),
        *(typed, with_context, meddling, awkward, collision),
    )
}
GRAPHS["short_loop"] = loop().compile().with_config(recursion_limit=7)
