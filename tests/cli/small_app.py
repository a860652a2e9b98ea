"""An app with no agent, which loads quickly, and with a role of its own."""

import os
import time
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from keryx import App

MODEL_URL = os.environ.get("KERYX_MODEL_URL")


class State(TypedDict, total=False):
    gate: str
    ask: str
    answer: object
    model: list[str | None]


def effect(state):
    print("a node's own print")
    if gate := state.get("gate"):
        with open(f"{gate}.entered", "a") as entries:
            entries.write("once\n")
        while not Path(gate).exists():
            time.sleep(0.02)
    return {"model": [MODEL_URL, os.environ.get("KERYX_MODEL_TOOLS")]}


def ask(state):
    return {"answer": interrupt(state["ask"])} if "ask" in state else {}


graph = StateGraph(State).add_node(effect, metadata={"role": "tool"})
graph.add_node(ask, metadata={"role": "desk"}).add_edge(START, "effect").add_edge("effect", "ask")
app = App(graphs={"small": graph})
