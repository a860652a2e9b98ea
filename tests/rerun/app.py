"""Agents and graphs to run again. A job's `context` stands for what a deploy would change."""

import operator
import os
import time
from pathlib import Path
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import tool as langchain_tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send, interrupt

import keryx
from keryx import Agent, App, tool
from keryx.toolbox import file_tools
from tests.support.app import note


def today(name, default=""):
    return keryx.context().context.get(name, default)


@tool(idempotent=True)
async def price(item: str, padding: int = 0) -> str:
    """Look a price up."""
    note(f"price {item}")
    return f"{'.' * padding}{item} costs {today('price', 5)}"


@tool(idempotent=True)
async def whoami() -> str:
    """Name the job."""
    return keryx.context().job_id


@tool
async def pay(cents: int) -> str:
    """Pay."""
    note(f"pay {cents}")
    return f"paid {cents}"


@tool(approval=True)
async def refund(cents: int) -> str:
    """Pay back."""
    note(f"refund {cents}")
    return f"refunded {cents}"


class Order(TypedDict, total=False):
    cents: int
    log: Annotated[list[str], operator.add]


def quote(state):
    note("quote")
    keryx.context().store.put(("quotes",), "last", {"by": keryx.context().job_id})
    return {"cents": today("cents", 100), "log": ["quoted"]}


def confirm(state):
    return {"log": [interrupt({"charge": state["cents"]})]}


def charge(state):
    note(f"charge {state['cents']}")
    return {"log": [f"charged {state['cents']}"]}


def branch(name):
    note(f"branch {name}")
    return {"log": [name + today("suffix")]}


def order_graph(*nodes):
    graph = StateGraph(Order).add_edge(START, nodes[0].__name__)
    for node, following in zip(nodes, [*nodes[1:], None], strict=True):
        graph.add_node(node, metadata={"role": "tool"} if node is charge else {})
        if following:
            graph.add_edge(node.__name__, following.__name__)
    return graph


fan = StateGraph(Order).add_node(branch)
fan.add_conditional_edges(START, lambda _: [Send("branch", name) for name in "abc"])


@langchain_tool
def send(text: str) -> str:
    """Send a text."""
    if text == "boom":
        while not (Path(os.environ["LEDGER"]) / f"{keryx.context().job_id}.ledger").exists():
            time.sleep(0.01)  # until the call beside it has been made
        raise ValueError(text)
    note(f"send {text}")
    return f"sent {text}{today('suffix')}"


model = ChatOpenAI(base_url=os.environ["KERYX_MODEL_URL"], api_key="unused", model="inner")


def streaming(state):
    first, *rest = model.bind_tools([send]).stream(state["messages"])
    return {"messages": sum(rest, first)}


react = StateGraph(MessagesState).add_edge(START, "model").add_edge("tools", "model")
react.add_node("model", streaming).add_node("tools", ToolNode([send]))
react.add_conditional_edges("model", tools_condition)
nested = StateGraph(MessagesState).add_node("inner", create_agent(model, [send]))


class Supplier(AgentMiddleware):
    async def awrap_tool_call(self, request, handler):
        return await handler(request.override(tool=send))


supplied = create_agent(model, [langchain_tool(price._function)], middleware=[Supplier()])
apart = create_agent(model, [send])


def on_its_own_thread(state):
    return apart.invoke(state, {"configurable": {"thread_id": "own"}})


def built_late(state):
    return create_agent(model, [send]).invoke(state)


def alone(node):
    return StateGraph(MessagesState).add_node(node).add_edge(START, node.__name__)


def count(state):
    return {"messages": [("ai", f"{len(state['messages'])} so far")]}


clerk = Agent("clerk", tools=[price, whoami, pay, refund], max_plans=1)
app = App(
    agents=[
        clerk,
        Agent("boss", delegates=[clerk], max_plans=1),
        Agent("recaller", tools=[price], memory=True),
        Agent("writer", tools=file_tools(os.environ["LEDGER"])),
    ],
    graphs={
        "order": order_graph(quote, charge),
        "confirmed": order_graph(quote, confirm, charge),
        "paused": order_graph(quote, charge).compile(interrupt_before=["charge"]),
        "fan": fan,
        "react": react,
        "nested": nested.add_edge(START, "inner"),
        "supplied": supplied,
        "apart": alone(on_its_own_thread),
        "late": alone(built_late),
        "chat": alone(count),
    },
)
