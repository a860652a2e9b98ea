"""Running a graph to its end in LangGraph and in keryx, answering the same questions alike."""

import copy
import json
from typing import Any, NamedTuple

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command

from keryx.contracts.encoding import dumps

STATIC = "a static interrupt"


class _Kept:
    """LangGraph's serialiser changes some types, which plain `invoke` does not."""

    def dumps_typed(self, value):
        return "kept", copy.deepcopy(value)

    def loads_typed(self, kept):
        return copy.deepcopy(kept[1])


class Run(NamedTuple):
    output: Any
    questions: list[str]


def answer_to(question):
    return f"answer to {question}"


def comparable(value):
    """As JSON, without the ids that are made up on each run."""
    made_up = ("id", "tool_call_id")
    return json.loads(
        dumps(value), object_hook=lambda o: {k: v for k, v in o.items() if k not in made_up}
    )


async def in_langgraph(graph, given, context=None, answer=answer_to):
    config = {"configurable": {"thread_id": "only", **(context or {})}}
    graph = graph(config) if callable(graph) else graph
    graph = graph.compile() if isinstance(graph, StateGraph) else graph
    graph, asked = graph.copy({"checkpointer": InMemorySaver(serde=_Kept())}), []
    while True:
        output = await graph.ainvoke(given, config, context=context)
        if interrupts := (output or {}).pop("__interrupt__", None):
            asked += [dumps(interrupt.value) for interrupt in interrupts]
            given = Command(resume={i.id: answer(i.value) for i in interrupts})
        elif (await graph.aget_state(config)).next:
            asked.append(STATIC)
            given = None
        else:
            return Run(comparable(output), sorted(asked))


async def in_keryx(client, name, given, context=None, answer=answer_to):
    result, asked = await client.run(graph=name, input=given, context=context), []
    while result.status == "waiting":
        wait = result.waiting[0]
        is_static = isinstance(wait.value, dict) and wait.value.keys() & {"before", "inside"}
        asked.append(STATIC if is_static else dumps(wait.value))
        await client.resume(result.id, answer(wait.value), wait_id=wait.wait_id)
        result = await client.wait(result.id)
    assert result.error is None, result.error
    return Run(comparable(result.output), sorted(asked))
