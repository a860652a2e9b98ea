"""A factory of graphs, each decided by a seed. What a node writes depends on all that it saw."""

import asyncio
import operator
import random
import time
import zlib
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt


class State(TypedDict, total=False):
    trail: Annotated[list[str], lambda old, new: (old + new)[-30:]]
    hash: Annotated[int, lambda old, new: (old * 31 + new) % 1_000_003]  # depends on order
    turns: Annotated[int, operator.add]


def random_graph(config):
    return _graph(random.Random(config["configurable"].get("seed", 0)), "", depth=0)


def _graph(rng, prefix, depth):
    names = [
        f"{prefix}{letter}" for letter in rng.sample("abcdefgh", rng.randint(2, 7 - 2 * depth))
    ]
    graph = StateGraph(State).add_edge(START, names[0])
    for place, name in enumerate(names):
        earlier, later = names[:place], names[place + 1 :]
        role = {"role": rng.choice(["executor", "planner", "tool"]) if place else "executor"}
        is_subgraph = depth < 2 and rng.random() < 0.12
        action = _graph(rng, f"{name}-", depth + 1) if is_subgraph else _node(rng, name, later)
        graph.add_node(name, action, metadata=role, defer=rng.random() < 0.1)
        if len(earlier) > 1 and rng.random() < 0.3:
            graph.add_edge(rng.sample(earlier, 2), name)
        elif earlier:
            graph.add_edge(rng.choice([START, *earlier]), name)
        if rng.random() < 0.4:
            graph.add_conditional_edges(name, _router(rng, earlier, later))
    return graph.compile()


def _node(rng, name, later):
    pause, asks = rng.random() * 0.03, rng.random() < 0.08
    goto = rng.choice(later) if later and rng.random() < 0.15 else None

    def outcome(state):
        seen = zlib.crc32(repr(sorted(state.items())).encode())
        mark = interrupt(f"{name} saw {seen}") if asks else name
        update = {"trail": [mark], "hash": seen, "turns": 1}
        return Command(update=update, goto=goto) if goto else update

    def in_a_thread(state):
        time.sleep(pause)
        return outcome(state)

    async def on_the_loop(state):
        await asyncio.sleep(pause)
        return outcome(state)

    return rng.choice([in_a_thread, on_the_loop])


def _router(rng, earlier, later):
    back = rng.choice(earlier) if earlier and rng.random() < 0.4 else None
    onward, sends = rng.choice([END, *later]), rng.randint(0, 3)

    def route(state):
        if back and state["turns"] < 6:
            return back
        if onward != END and sends and state["hash"] % 2:
            return [Send(onward, {"trail": state["trail"], "hash": n}) for n in range(sends)]
        return onward

    return route
