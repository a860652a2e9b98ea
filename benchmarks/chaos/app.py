"""What the workers run: two graphs and an agent whose every step writes to the ledger."""

import asyncio
import operator
import os
import random
import secrets
import time
from functools import partial
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.chaos.workload import CHAIN, SETTLEMENT, has_effect
from benchmarks.harness import ledger
from keryx import Agent, App, context, tool

_ROLES = {"open": "planner", "check": "evaluator", "gather": "evaluator"}


class State(TypedDict, total=False):
    links: Annotated[list[str], operator.add]
    parts: list[str]


def _begin(place: str, saw: list[str]) -> tuple[str, float]:
    """This attempt's link, and how long it takes: long enough for a fault to catch it."""
    job, link = context().job_id, f"{place}:{secrets.token_hex(4)}"
    seconds = random.Random(f"{job} {place}").uniform(0.1, 0.7)
    until = time.time() + seconds
    ledger.append(what="attempt", job=job, link=link, saw=saw, pid=os.getpid(), until=until)
    return link, seconds


@tool(idempotent=True)
async def look(place: str, saw: list[str]) -> str:
    """Do something that may be done again."""
    link, seconds = _begin(place, saw)
    await asyncio.sleep(seconds)
    return link


@tool
def pay(place: str, saw: list[str]) -> str:
    """Do something that must be done once."""
    link, seconds = _begin(place, saw)
    time.sleep(seconds / 2)
    ledger.append(what="effect", job=context().job_id, link=link)
    time.sleep(seconds / 2)
    return link


async def _look_node(place: str, state: State) -> State:
    return {"links": [await look(place, state["links"])]}


def _pay_node(place: str, state: State) -> State:
    return {"links": [pay(place, state["links"])]}


async def _part(given: dict[str, Any]) -> State:
    return {"links": [await look(given["place"], given["links"])]}


def _graph_of(*places: str) -> StateGraph[Any, Any, Any, Any]:
    graph = StateGraph(State)
    for place in places:
        if has_effect(place):
            graph.add_node(place, partial(_pay_node, place), metadata={"role": "tool"})
        else:
            role = _ROLES.get(place, "executor")
            graph.add_node(place, partial(_look_node, place), metadata={"role": role})
    return graph


def _chain() -> StateGraph[Any, Any, Any, Any]:
    places = [place for (place,) in CHAIN]
    graph = _graph_of(*places)
    for before, after in zip([START, *places], places, strict=False):
        graph.add_edge(before, after)
    return graph


async def _to_each_part(state: State) -> list[Send]:
    return [Send("part", {"place": place, "links": state["links"]}) for place in state["parts"]]


def _fan() -> StateGraph[Any, Any, Any, Any]:
    graph = _graph_of("open", "gather", *SETTLEMENT, "close")
    graph.add_node("part", _part)
    graph.add_edge(START, "open")
    graph.add_conditional_edges("open", _to_each_part, ["part"])
    graph.add_edge("part", "gather")
    for place in SETTLEMENT:
        graph.add_edge("gather", place)
    graph.add_edge(list(SETTLEMENT), "close")
    return graph


app = App(agents=[Agent("clerk", tools=[look, pay])], graphs={"chain": _chain(), "fan": _fan()})
