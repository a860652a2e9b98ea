"""`App`: agents and graphs by name, checked and made into programs."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from langgraph.graph import StateGraph
from pydantic import TypeAdapter, ValidationError

from keryx.app.factories import program_of
from keryx.contracts.errors import UsageError, did_you_mean
from keryx.contracts.messages import Name
from keryx.enforcement.langchain import watch_langchain
from keryx.enforcement.policy import Choices, Policy
from keryx.graph.program import Graph, Program
from keryx.graph.subgraphs import inner_graphs
from keryx.schedules.definition import Schedule, of_an_app

if TYPE_CHECKING:
    from keryx.agent import Agent

log = logging.getLogger("keryx")


class App:
    """What a fleet of workers can run.

    Args:
        agents: Those that they delegate to are added by themselves.
        graphs: Each a graph, compiled or not, or a function that returns one.
        schedules: Jobs of these agents and graphs that start by the clock.
        idempotent: Overrules the graphs themselves, by `"node"` or by `"graph.node"`.
        guard: For each detector, what is done about its findings. An agent's own overrules it.
        scorers: For every agent, beside its own. With no agents and no graphs, the default one.
    """

    def __init__(
        self,
        *,
        agents: Iterable["Agent"] = (),
        graphs: Mapping[str, Graph | StateGraph[Any, Any, Any, Any] | Callable[..., Any]]
        | None = None,
        schedules: Iterable[Schedule] = (),
        idempotent: Mapping[str, bool] | None = None,
        guard: Choices | None = None,
        scorers: Iterable[Callable[[Any], Any]] = (),
    ) -> None:
        watch_langchain()
        overrides = dict(idempotent or {})
        agents = list(agents)
        if scorers and not agents:
            if graphs:
                raise UsageError("App(scorers=…): only agents are scored, and the app has none.")
            from keryx.agent import default_agent

            agents = [default_agent()]
        programs = _programs_of_agents(agents, guard, scorers)
        known = set()
        for name, source in (graphs or {}).items():
            own = {key.removeprefix(f"{name}."): value for key, value in overrides.items()}
            programs.append(program := program_of(_checked(name), source, overrides | own))
            program.policy = Policy.of(guard)
            known |= {
                key for node in _node_names(program.graph) for key in (node, f"{name}.{node}")
            }
            if program.graph.checkpointer:
                kind = type(program.graph.checkpointer).__name__
                log.warning(
                    "Graph %r: keryx keeps its state, in place of its checkpointer (%s).",
                    name,
                    kind,
                )
        for key in overrides.keys() - known:
            raise UsageError(f"App(idempotent=…): no node is {key!r}.{did_you_mean(key, known)}")
        if not programs:
            raise UsageError("The app has no agents and no graphs.")
        self._programs = {program.target: program for program in programs}
        self._schedules = of_an_app(schedules, self._programs)


def _programs_of_agents(
    agents: list["Agent"], guard: Choices | None, scorers: object
) -> list[Program]:
    if not agents:
        return []
    from keryx.agent.team import members  # only now, as it brings in the model client
    from keryx.learning.follow_up import Scoring
    from keryx.learning.scorers import checked_scorers
    from keryx.learning.settings import ScoreSettings

    team = members(agents, guard)
    shared, settings = checked_scorers("App", scorers), ScoreSettings.load()
    follow_ups = [program for member in team for program in member.follow_ups]
    for agent in (member.agent for member in team):
        own = checked_scorers(f"Agent {agent.name!r}", agent._scorers)
        follow_ups.append(Scoring(agent._profile, [*shared, *own], settings))
    return [
        Program(
            f"agent:{member.name}",
            member.graph,
            input_of=lambda job: {"objective": job.objective},
            output_of=lambda state: state["answer"],
            thread_keys=["history", "history_summary"],
            max_active=member.max_active,
            tools=member.tools,
            policy=member.policy,
        )
        for member in team
    ] + follow_ups


def _node_names(graph: Graph) -> set[str]:
    inner = (found for node in graph.nodes.values() for found in inner_graphs(node))
    return {name for one in (graph, *inner) for name in one.nodes}


def _checked(name: str) -> str:
    try:
        return TypeAdapter[str](Name).validate_python(name, strict=True)
    except ValidationError:
        raise UsageError(f"{name!r} cannot be a name: use 1 to 200 printable characters.") from None
