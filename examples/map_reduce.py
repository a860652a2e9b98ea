"""A plain LangGraph that knows nothing of keryx. Each text is counted in a step of its own.

keryx run --app examples/map_reduce.py --graph graph --input '{"texts": ["to be", "or not to be"]}'
"""

import operator
from collections import Counter
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import Send


class Texts(TypedDict):
    texts: list[str]


class Commonest(TypedDict):
    commonest: list[tuple[str, int]]


class State(Texts, Commonest):
    counts: Annotated[Counter[str], operator.add]


def share_out(state: State) -> list[Send] | str:
    return [Send("count", text) for text in state["texts"]] or "rank"


def count(text: str) -> dict:
    return {"counts": Counter(text.lower().split())}


def rank(state: State) -> Commonest:
    return {"commonest": state["counts"].most_common(3)}


builder = StateGraph(State, input_schema=Texts, output_schema=Commonest)
builder.add_node(count).add_node(rank).add_edge("count", "rank")
builder.add_conditional_edges(START, share_out, ["count", "rank"])
graph = builder.compile()
