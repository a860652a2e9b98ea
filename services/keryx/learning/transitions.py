"""State validity: whether a run kept to its graph."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache

from langgraph.constants import END, START

from keryx.agent.definition import Agent
from keryx.agent.graph import build_graph
from keryx.contracts.scores import Dimension
from keryx.graph.program import Graph
from keryx.guard.calls import Call, answered_by, opened
from keryx.learning.evidence import Events, Fields, distinct, less_for_each, line, place_of

Edges = Collection[tuple[str, str]]

_FOR_A_FAULT = 0.25


@dataclass
class _Step:
    """All the attempts at one step."""

    node: str
    place: str
    superstep: object = None  # shared by steps that ran side by side
    has_start: bool = False
    is_done: bool = False
    repeats: list[str] = field(default_factory=list)


def edges_of(graph: Graph) -> frozenset[tuple[str, str]]:
    builder = graph.builder
    anywhere = [*builder.nodes, END]
    branching = {
        (start, end)
        for start, branches in builder.branches.items()
        for branch in branches.values()
        for end in (branch.ends.values() if branch.ends else anywhere)
    }
    joining = {(start, end) for starts, end in builder.waiting_edges for start in starts}
    commanded = {(name, end) for name, node in builder.nodes.items() for end in node.ends or ()}
    edges = builder.edges | branching | joining | commanded
    last = builder.nodes.keys() - {start for start, _ in edges}
    return frozenset(edges | {(name, END) for name in last})


@cache
def _agents_edges() -> Edges:
    return edges_of(build_graph("agent", Agent("agent")._profile))


def state_validity(
    events: Events, edges: Edges | None = None, *, completed: bool | None = None
) -> Dimension:
    """1, less 0.25 for each transition that is not among the edges: by default, an agent's.

    A run that `completed` must also have ended where its graph can. Unless told, a run has
    completed if its last step is done. A trace without the graph's nodes shows only the way from
    each call to its result, so that is what is checked.
    """
    trace = distinct(events)
    stages = _stages(_steps(trace))
    known = {node for edge in edges or _agents_edges() for node in edge}
    if not stages or (edges is None and not any(s.node in known for one in stages for s in one)):
        faults = list(_unpaired_calls(trace))
        summary = "The trace has none of the graph's nodes, so only calls and results were paired."
        return less_for_each(_FOR_A_FAULT, faults, summary)
    if completed is None:
        completed = all(step.is_done for step in stages[-1]) and trace[-1].get("type") != "error"
    faults = list(_faults(stages, edges or _agents_edges(), completed))
    summary = f"{len(stages) + completed:,} transitions, {len(faults):,} not allowed."
    return less_for_each(_FOR_A_FAULT, faults, summary)


def _steps(trace: list[Fields]) -> list[_Step]:
    steps: dict[object, _Step] = {}
    has_ends = any(event.get("type") == "step_end" for event in trace)
    key: object = None
    for number, event in enumerate(trace):
        kind, node = event.get("type"), event.get("node")
        if kind not in ("step_start", "step_end") or str(node).startswith("__"):
            continue  # a job's start and its joins are the engine's own
        if (name := event.get("step_id") or event.get("step_index")) is not None:
            key = str(name)
        elif kind == "step_start":
            key = number
        if key not in steps and node is None:
            continue
        step = steps.setdefault(key, _Step(str(node), place_of(event)))
        if kind == "step_start":
            if step.is_done and has_ends:
                step.repeats.append(str(node or step.node))
            step.has_start, step.superstep = True, event.get("superstep")
            step.is_done |= not has_ends
        else:
            is_success = event.get("status") in ("success", None)
            step.is_done |= event.get("outcome") in ("done", None) and is_success
    return list(steps.values())


def _stages(steps: list[_Step]) -> list[list[_Step]]:
    """The steps, with those that ran side by side together."""
    stages: list[list[_Step]] = []
    for step in steps:
        if stages and _is_beside(step, stages[-1]):
            stages[-1].append(step)
        else:
            stages.append([step])
    return stages


def _is_beside(step: _Step, others: list[_Step]) -> bool:
    started = next((other for other in others if other.has_start), None)
    if step.has_start and started:
        return step.superstep is not None and step.superstep == started.superstep
    return step.node == others[0].node  # a late result comes without its start, and superstep


def _faults(stages: list[list[_Step]], edges: Edges, completed: bool) -> Iterator[str]:
    before = [_Step(START, "", is_done=True)]
    ending = [[_Step(END, "at the end")]] if completed else []
    for stage in (*stages, *ending):
        sources = dict.fromkeys(step.node for step in before)
        came_from = " and ".join(map(_named, sources))
        unfinished = next((step for step in before if not step.is_done), None)
        for node, place in {step.node: step.place for step in stage}.items():
            move = f"{place}: {came_from} -> {_named(node)}"
            if not any((source, node) in edges for source in sources):
                yield f"{move} is not an edge of the graph."
            elif unfinished:
                yield f"{move}, though {unfinished.place} was never done."
        for step in stage:
            yield from (f"{step.place}: {_named(n)} ran after it was done." for n in step.repeats)
        before = stage


def _named(node: str) -> str:
    return line(node.strip("_"), 60)


def _unpaired_calls(trace: list[Fields]) -> Iterator[str]:
    waiting: list[Call] = []
    records_calls = any(event.get("type") == "tool_call" for event in trace)
    has_replies = any(event.get("finish_reason") for event in trace)
    for event in trace:
        if event.get("type") == "tool_call":
            waiting.append(opened(event))
        elif event.get("type") == "tool_result":
            if call := answered_by(event, waiting):
                waiting.remove(call)
            elif records_calls or has_replies:  # some frameworks record results alone
                tool = line(event.get("tool_name") or "a tool", 80)
                yield f"{place_of(event)}: a result of {tool}, which was not called."
        elif "user_message" in event or ("content" in event and "model" not in event):
            # A conversation's next turn. In a trace, a tool may itself be calling a model.
            for call in waiting:
                yield f"{place_of(event)}: it went on without a result of {line(call['tool'], 80)}."
            waiting = []
