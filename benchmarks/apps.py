"""What the workers run for the benchmarks of recovery and priority."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from benchmarks.harness import ledger
from keryx import App, context

_LONGER_THAN_ANY_TRIAL = 600


class Count(TypedDict):
    count: int


async def _hold(state: Count) -> Count:
    """Its first run lasts until it is cut short; any later one ends at once."""
    job = context().job_id
    entries = ledger.LedgerReader(Path(os.environ[ledger.VARIABLE])).new_entries()
    ran_before = any(entry["job"] == job for entry in entries)
    ledger.append(job=job, pid=os.getpid(), at=time.time())
    if not ran_before:
        await asyncio.sleep(_LONGER_THAN_ANY_TRIAL)
    return await _add_one(state)


async def _add_one(state: Count) -> Count:
    return {"count": state["count"] + 1}


def _relay() -> StateGraph[Any, Any, Any, Any]:
    """Eight steps that do nothing, each on another role than the one before."""
    graph = StateGraph(Count)
    before = START
    for number, role in enumerate(("planner", "executor", "tool", "evaluator") * 2):
        graph.add_node(node := f"{role}{number}", _add_one, metadata={"role": role})
        graph.add_edge(before, node)
        before = node
    return graph


hold = App(graphs={"hold": StateGraph(Count).add_node("hold", _hold).add_edge(START, "hold")})
relay = App(graphs={"relay": _relay()})
