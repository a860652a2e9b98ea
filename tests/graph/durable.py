"""Graphs for the tests of subgraphs, streams, threads, the store and deploys."""

import asyncio
import os
from typing import Any, TypedDict

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from pydantic import BaseModel

import keryx
from keryx import Agent, App
from tests.graph.features import asks, chain, stopping
from tests.support.app import TOOLS, is_open, note, pass_gate, pass_gate_in_thread
from tests.support.graphs import Trail, leaves


def noted(name, gate=None, question=None):
    def node(state):
        note(name)
        pass_gate_in_thread(gate)
        return {"trail": [interrupt(question) if question else name]}

    return node


def around(**inner):
    middle = chain(before=noted("before"), inner=chain(**inner).compile()).compile()
    return chain(outer=middle, last=noted("last"))


def drops_the_line(state):
    note("shaky")
    if not is_open("mended"):
        raise ConnectionError("the line dropped")
    return {"trail": ["shaky"]}


class Amount(BaseModel):
    cents: int


def asks_for_an_amount(state):
    return {"n": interrupt("How much?", response_schema=Amount).cents}


async def talk(state):
    get_stream_writer()({"attempt": keryx.context().attempt})
    note("talk")
    await pass_gate(keryx.context().context.get("gate"))
    model = GenericFakeChatModel(messages=iter(["good morning"]))
    return {"messages": [await model.ainvoke(state["messages"])]}


def decide(state):
    if state["messages"][-1].content != "pay":
        return {"messages": [AIMessage(f"{len(state['messages'])} so far")]}
    return {"messages": [AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "c1"}])]}


async def act(state):
    if state["messages"][-1].tool_calls:
        note("paying")
        await pass_gate("never")
    if state["messages"][-2].content == "ask":
        interrupt("Go on?")


class Operations(TypedDict):
    calls: list[list[Any]]
    results: list[Any]


def embed(texts):
    return [[text.count("a") + 0.1, text.count("b") + 0.1] for text in texts]


def new_store():
    store = InMemoryStore(index={"dims": 2, "embed": embed, "fields": ["text"]})
    store.put(("given",), "k", {"text": "from the start"})
    return store


def plainly(found):
    if isinstance(found, list):
        return [plainly(one) for one in found]
    return [found.namespace, found.key, repr(found.value)] if hasattr(found, "key") else found


def operate(state):
    results = []
    for method, namespace, *arguments, options in state["calls"]:
        place = [tuple(namespace)] if namespace is not None else []
        results.append(plainly(getattr(get_store(), method)(*place, *arguments, **options)))
    return {"results": results}


async def read_back(state, runtime):
    found = await runtime.store.asearch(("given",), query="start")
    return {"results": [*state["results"], plainly(found)]}


def with_store():
    return chain(Operations, operate=operate, read_back=read_back).compile(store=new_store())


class Listener(BaseCallbackHandler):
    def on_chain_start(self, serialized, inputs, *, name=None, **_):
        note(f"heard {name}")


async def cancels_itself(state):
    asyncio.current_task().cancel()
    await asyncio.sleep(1)


def spread():
    def work(state):
        note("work")
        pass_gate_in_thread("both")
        return {"trail": [os.getpid()]}

    graph = StateGraph(Trail)
    return graph.add_node("a", work).add_node("b", work).add_edge(START, "a").add_edge(START, "b")


app = App(
    graphs={
        "crashing": around(one=noted("one"), two=noted("two", "go"), three=noted("three")),
        "paying": around(one=noted("one"), tools=noted("tools", "go")),
        "asking": around(one=noted("one"), ask=noted("ask", question="Sure?")),
        "shaky": around(one=noted("one"), shaky=drops_the_line),
        "amount": chain(ask=asks_for_an_amount),
        "stopping": stopping(interrupt_before=["b"]),
        "talking": chain(MessagesState, talk=talk),
        "talking_inside": chain(MessagesState, inner=chain(MessagesState, talk=talk).compile()),
        "chat": chain(MessagesState, decide=decide, tools=act),
        "with_store": with_store(),
        "spread": spread(),
        "heard": chain(a=leaves("a")).compile().with_config(callbacks=[Listener()]),
        "cancels_itself": chain(a=cancels_itself),
    }
)

# One app, as its releases have it.
first = App(
    graphs={"g": chain(old=leaves("old"), ask=asks("?"))},
    agents=[Agent("default", tools=TOOLS[:1])],
)
edited = App(
    graphs={"g": chain(ask=asks("?"), new=leaves("new")), "h": chain(a=leaves("a"))},
    agents=[Agent("default", tools=TOOLS[:3])],
)
renamed = App(graphs={"g": chain(old=leaves("old"), query=asks("?"))})
