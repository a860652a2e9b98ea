"""The app that the tests' workers run. Nodes and tools keep their own ledger, so that a test can
count what really ran, and stop at gates, so that it can act at an exact moment."""

import asyncio
import json
import logging
import operator
import os
import time
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import RetryPolicy, Send, interrupt

import keryx
from keryx import Agent, App, tool
from keryx.runtime import DeferSignal
from tests.support.graphs import GRAPHS


def note(what):
    here = keryx.context()
    entry = {"what": what, "pid": os.getpid(), "attempt": here.attempt, "key": here.idempotency_key}
    with (Path(os.environ["LEDGER"]) / f"{here.job_id}.ledger").open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def is_open(gate):
    return gate is None or (Path(os.environ["LEDGER"]) / f"{gate}.gate").exists()


async def pass_gate(gate):
    while not is_open(gate):
        await asyncio.sleep(0.02)


def pass_gate_in_thread(gate):
    while not is_open(gate):
        time.sleep(0.02)


# Tools


@tool(idempotent=True)
async def lookup(name: str, gate: str | None = None) -> str:
    """Look something up."""
    note(f"lookup {name}")
    await pass_gate(gate)
    return f"found {name}"


@tool(idempotent=True)
def flaky(failures: int) -> str:
    """Fail at first."""
    note("flaky")
    if keryx.context().attempt <= failures:
        raise ConnectionError("the line dropped")
    return "got through"


@tool(idempotent=True)
def repeat(text: str, times: int = 1) -> str:
    """Repeat a text."""
    return text * times


def _pay(to: str, gate: str | None = None) -> str:
    """Pay someone."""
    note(f"pay {to}")
    pass_gate_in_thread(gate)
    note(f"paid {to}")
    return f"paid {to}"


pay = tool(name="pay")(_pay)
pay_quickly = tool(name="pay_quickly", timeout=0.3)(_pay)
refund = tool(name="refund", approval=True)(_pay)


@tool(timeout=0.3)
async def wire(to: str, gate: str) -> str:
    """Wire money."""
    note(f"wire {to}")
    await pass_gate(gate)
    return f"wired {to}"


@tool(timeout=0.3)
async def two_part(gate: str) -> str:
    """Do one thing in a thread, then another."""
    try:
        await asyncio.to_thread(pass_gate_in_thread, gate)
    finally:
        note("first part over")
    note("second part")
    return "both done"


# A graph whose input lists its steps: {"steps": [{"on": "tool", "name": "a", "gate": "g"}, ...]}.
# A list among them is run in parallel.


class Script(TypedDict, total=False):
    steps: list[Any]
    done: Annotated[list[Any], operator.add]
    at: Annotated[int, lambda old, new: max(old, new)]


ERRORS = {"ConnectionError": ConnectionError, "ValueError": ValueError}


async def perform(step):
    name = step["name"]
    note(name)
    if "log" in step:
        logging.getLogger("shop").warning(step["log"])
    try:
        own_gate = step.get("gate_by_attempt") and f"attempt-{keryx.context().attempt}"
        await pass_gate(own_gate or step.get("gate"))
    except asyncio.CancelledError:
        note(f"{name} stopped")
        raise
    if step.get("block"):
        pass_gate_in_thread("never")
    if step.get("exit"):
        await asyncio.sleep(step.get("after", 0))
        os._exit(1)
    if "defer_until" in step and not is_open(step["defer_until"]):
        raise DeferSignal(0.05, "Not yet.")
    if "raise" in step and not is_open(step.get("mended_by", "never")):
        raise ERRORS[step["raise"]](step.get("message", "it broke"))
    answers = [interrupt(question) for question in step.get("ask", ())]
    note(f"{name} done")
    return {"done": [answers or step.get("value", name)], "at": step["at"]}


def next_steps(state):
    at = state.get("at", 0)
    if at == len(state["steps"]):
        return END
    due = state["steps"][at]
    if isinstance(due, list):
        return [
            Send("sibling_" + step.get("on", "executor"), step | {"at": at + 1}) for step in due
        ]
    return Send(due.get("on", "executor"), due | {"at": at + 1})


def script_graph():
    graph = StateGraph(Script).add_conditional_edges(START, next_steps)
    graph.add_node("gather", lambda state: {}).add_conditional_edges("gather", next_steps)
    options = {
        "executor": {},
        "planner": {},
        "evaluator": {},
        "tool": {},
        "hurried": {"metadata": {"timeout": 0.2}},
        "once": {"metadata": {"timeout": 0.2}, "retry_policy": RetryPolicy(max_attempts=1)},
        "stubborn": {
            "retry_policy": RetryPolicy(0.01, max_attempts=5, jitter=False, retry_on=ValueError)
        },
    }
    for node, own in options.items():
        graph.add_node(node, perform, **own).add_conditional_edges(node, next_steps)
    for role in ("executor", "tool"):
        graph.add_node(f"sibling_{role}", perform, metadata={"role": role})
        graph.add_edge(f"sibling_{role}", "gather")
    return graph.compile()


def refuse(old, new):
    raise ConnectionError("the reducer is unwell")


class Unmergeable(TypedDict):
    items: Annotated[list[str], refuse]


def unmergeable_graph():
    def act(state):
        note("act")
        return {"items": ["x"]}

    graph = StateGraph(Unmergeable).add_edge(START, "tool")
    return graph.add_node("tool", act, retry_policy=RetryPolicy(0.01, jitter=False))


def deployed(role):
    """One graph, as three releases of an app have it. In the last, its node is gone."""
    node = "ask" if role else "other"
    graph = StateGraph(Script).add_edge(START, "planner").add_edge("planner", node)
    graph.add_node("planner", lambda state: {})
    graph.add_node(node, lambda s: {"done": [interrupt("?")]}, metadata={"role": role or "tool"})
    return App(graphs={"g": graph})


with_gpu, without_gpu, without_node = deployed("gpu"), deployed("executor"), deployed(None)

held = App(graphs={"held": script_graph()})

TOOLS = [lookup, flaky, repeat, pay, pay_quickly, refund, wire, two_part]

app = App(
    agents=[Agent("default", tools=TOOLS)],
    graphs={"script": script_graph(), "unmergeable": unmergeable_graph(), **GRAPHS},
)
