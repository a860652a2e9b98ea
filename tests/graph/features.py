"""A graph for each feature of LangGraph, and the cases that the conformance suite runs on them."""

import asyncio
import operator
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, TypedDict

from langchain_core.callbacks import adispatch_custom_event
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.channels import EphemeralValue, Topic
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.pregel._read import ChannelRead
from langgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from keryx import App
from tests.support.graphs import GRAPHS as SHARED
from tests.support.graphs import Trail, leaves


class Case(NamedTuple):
    graph: str
    input: Any = None
    context: dict[str, Any] | None = None


def chain(state=Trail, **nodes):
    return StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def asks(*questions):
    return lambda state: {"trail": [interrupt(question) for question in questions]}


def extend_in_place(old, new):
    old.extend(new)
    return old


class Reduced(TypedDict):
    most: Annotated[int, lambda old, new: max(old, new)]
    merged: Annotated[dict, operator.or_]
    grown: Annotated[list, extend_in_place]


def reducers():
    graph = StateGraph(Reduced).add_node("reset", lambda s: {"merged": Overwrite({"n": 0})})
    for n in range(3):
        graph.add_node(f"w{n}", lambda s, n=n: {"most": n, "merged": {str(n): n}, "grown": [n]})
        graph.add_edge(START, f"w{n}").add_edge(f"w{n}", "reset")
    return graph.add_node("grow", lambda s: {"grown": [len(s["grown"])]}).add_edge("reset", "grow")


class Wrapped(TypedDict):
    messages: Annotated[list, lambda old, new: add_messages(old, new)]


def edits_messages(state):
    return chain(
        state,
        write=lambda s: {"messages": [("ai", "one"), ("ai", "two")]},
        amend=lambda s: {"messages": AIMessage("ONE", id=s["messages"][1].id)},
        drop=lambda s: {"messages": [RemoveMessage(s["messages"][0].id)]},
    )


def starts_over():
    wipe = [RemoveMessage(REMOVE_ALL_MESSAGES), AIMessage("a summary")]
    return chain(MessagesState, wipe=lambda s: {"messages": wipe})


@dataclass
class Basket:
    items: Annotated[list[str], operator.add] = field(default_factory=list)
    size: int = 0


def in_a_dataclass():
    return chain(Basket, add=lambda s: {"items": ["tea"]}, count=lambda s: {"size": len(s.items)})


class Question(BaseModel):
    text: str
    polite: bool = True


class Answer(TypedDict):
    answer: str


class Private(TypedDict):
    draft: str


class Whole(Answer):
    text: str
    polite: bool


def schemas():
    def draft(state: Question) -> Private:
        return {"draft": f"{state!r}"}

    def finish(state: Private) -> Answer:
        return {"answer": state["draft"].upper()}

    graph = StateGraph(Whole, input_schema=Question, output_schema=Answer)
    return graph.add_sequence([draft, finish]).add_edge(START, "draft")


def sync_and_async():
    async def later(state):
        await asyncio.sleep(0.01)
        return {"trail": ["async"]}

    async def route(state):
        return "again"

    graph = chain(first=leaves("sync"), later=later).add_node("again", leaves("again"))
    return graph.add_conditional_edges("later", route)


def retried():
    def flaky(state, runtime):
        if (attempt := runtime.execution_info.node_attempt) < 3:
            raise ValueError("not yet")
        return {"trail": [attempt]}

    policy = RetryPolicy(0.01, jitter=False, retry_on=ValueError)
    return StateGraph(Trail).add_node(flaky, retry_policy=policy).add_edge(START, "flaky")


def commands_that_send():
    def split(state):
        return Command(update={"n": 2}, goto=[Send("each", 1), Send("each", 2), "other"])

    graph = chain(split=split).add_node("each", lambda n: {"trail": [n]})
    return graph.add_node("other", leaves("other"))


def parallel_questions():
    graph = StateGraph(Trail).add_node("a", asks("a?")).add_node("b", asks("b?", "b again?"))
    return graph.add_node("c", leaves("c")).add_conditional_edges(START, lambda s: ["a", "b", "c"])


def nested(inner):
    middle = chain(before=leaves("before"), inner=inner.compile(), after=leaves("after"))
    return chain(first=leaves("first"), middle=middle.compile(), last=leaves("last"))


def called_twice():
    inner = chain(ask=asks("inner?"), then=leaves("then")).compile()

    def call(state):
        first = inner.invoke({"trail": ["one"]})["trail"]
        return {"trail": [first, interrupt("between?"), inner.invoke({"trail": ["two"]})["trail"]]}

    return chain(call=call)


def sent_to_subgraphs():
    inner = chain(ask=lambda s: {"trail": [interrupt(f"{s['trail']}?")]}).compile()
    graph = StateGraph(Trail).add_node("inner", inner)
    return graph.add_conditional_edges(
        START, lambda s: [Send("inner", {"trail": [n]}) for n in "xy"]
    )


def looping_subgraph():
    graph = chain(inner=chain(ask=lambda s: {"n": s["n"] + len(interrupt(s["n"]))}).compile())
    return graph.add_conditional_edges("inner", lambda s: END if s["n"] > 25 else "inner")


def stopping(**stops):
    return chain(a=leaves("a"), b=leaves("b"), c=leaves("c")).compile(**stops)


def stopping_in_parallel():
    graph = chain(a=leaves("a"), z=leaves("z")).add_node("b", leaves("b"))
    return graph.add_edge(START, "b").compile(interrupt_after=["b"])


def inspecting():
    """What a node can learn of its place, and LangChain's events, which need a run to be in."""

    async def look(state, config, runtime):
        await adispatch_custom_event("seen", {})
        shown = ("langgraph_step", "langgraph_node", "langgraph_triggers", "langgraph_path", "own")
        metadata = [config["metadata"][key] for key in shown]
        metadata.append(config["metadata"]["thread_id"] == config["configurable"]["thread_id"])
        metadata.append(runtime.control.drain_requested)
        return {"trail": [metadata, runtime.execution_info.node_attempt, config["recursion_limit"]]}

    graph = StateGraph(Trail).add_node(look, metadata={"own": 1}).add_edge(START, "look")
    graph.add_conditional_edges(START, lambda state: Send("look", state))
    return graph.compile().with_config(recursion_limit=9)


class Passing(TypedDict, total=False):
    brief: Annotated[str, EphemeralValue]
    news: Annotated[list[str], Topic(str)]
    trail: Annotated[list[Any], operator.add]


def reads_an_unknown_key(state, config):
    try:
        return {"trail": [ChannelRead.do_read(config, select=["trail", "typo"])]}
    except KeyError as error:
        return {"trail": [repr(error)]}


def passing_values():
    def look(state):
        return {"trail": [[state.get("brief"), state.get("news")]]}

    return chain(Passing, write=lambda s: {"brief": "b", "news": "n"}, sees=look, too_late=look)


def configured(config):
    marks = config["configurable"].get("marks", "a")
    return chain(**{mark: leaves(mark) for mark in marks}).compile()


GRAPHS = SHARED | {
    "reducers": reducers(),
    "edits_messages": edits_messages(MessagesState),
    "wrapped_add_messages": edits_messages(Wrapped),
    "starts_over": starts_over(),
    "in_a_dataclass": in_a_dataclass(),
    "schemas": schemas(),
    "sync_and_async": sync_and_async(),
    "retried": retried(),
    "commands_that_send": commands_that_send(),
    "questions": chain(ask=asks("one?", {"two": 2}), again=asks("three?")),
    "parallel_questions": parallel_questions(),
    "nested": nested(chain(deep=leaves("deep"))),
    "nested_questions": nested(chain(deep=leaves("deep"), ask=asks("one?", "two?"))),
    "nested_parallel_questions": nested(parallel_questions()),
    "called_twice": called_twice(),
    "sent_to_subgraphs": sent_to_subgraphs(),
    "looping_subgraph": looping_subgraph(),
    "stops_before": stopping(interrupt_before=["a", "c"]),
    "stops_after": stopping(interrupt_after=["a", "b"], interrupt_before=["b"]),
    "stops_everywhere": stopping(interrupt_before="*"),
    "stops_in_parallel": stopping_in_parallel(),
    "stops_inside": chain(inner=stopping(interrupt_before=["b"], interrupt_after=["b"])),
    "own_checkpointer": stopping(checkpointer=InMemorySaver()),
    "inspecting": inspecting(),
    "reads_an_unknown_key": chain(read=reads_an_unknown_key),
    "passing_values": passing_values(),
    "configured": configured,
}

HELLO = {"messages": [["user", "hello"]]}
CASES = [
    Case("loop", {"n": 3}),
    Case("loop", {"n": 40}),  # long enough for snapshots
    Case("short_loop", {"n": 3}),
    Case("map_reduce", {"n": 1}),
    Case("map_reduce", {"n": 60}),
    Case("with_context", {}, {"name": "Ada"}),
    Case("schemas", {"text": "why?"}),
    Case("in_a_dataclass", {"items": ["milk"]}),
    Case("looping_subgraph", {"n": 0}),
    Case("configured", {}, {"marks": "xyz"}),
    *(Case(name, HELLO) for name in ("edits_messages", "wrapped_add_messages", "starts_over")),
    *(Case(name, {}) for name in ("diamond", "commands", "typed")),
]
CASES += [
    Case(name, {}) for name in sorted(GRAPHS.keys() - SHARED.keys() - {c.graph for c in CASES})
]

app = App(graphs=GRAPHS)
