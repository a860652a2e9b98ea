"""An app with a role of its own, which also prints while it loads."""

from typing import TypedDict

from langgraph.graph import START, StateGraph

from keryx import App

print("loading the app")


class State(TypedDict):
    n: int


graph = StateGraph(State).add_node("render", lambda state: state, metadata={"role": "gpu"})
app = App(graphs={"render": graph.add_edge(START, "render")})
