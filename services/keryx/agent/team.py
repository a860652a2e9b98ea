"""An app's agents as a team: each one's graph, with a tool for every agent that it delegates to."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from keryx.agent.definition import Agent
from keryx.agent.delegation import delegation_tool
from keryx.agent.graph import AgentGraph, build_graph
from keryx.contracts.errors import UsageError, did_you_mean
from keryx.enforcement.policy import Choices, Policy
from keryx.graph.program import Program


class Member(NamedTuple):
    name: str
    graph: AgentGraph
    tools: list[str]
    max_active: int | None
    policy: Policy
    follow_ups: list[Program]
    agent: Agent


def members(agents: Iterable[Agent], guard: Choices | None = None) -> list[Member]:
    team: dict[str, Agent] = {}
    found = list(agents)
    for agent in found:
        if not isinstance(agent, Agent):
            raise UsageError(f"An agent must be an Agent, not a {type(agent).__name__}.")
        if agent.name not in team:
            found += [other for other in agent._delegates if not isinstance(other, str)]
        if team.setdefault(agent.name, agent) is not agent:
            raise UsageError(f"Two of the app's agents have the same name, {agent.name!r}.")
    return [_member(agent, team, guard) for agent in team.values()]


def _member(agent: Agent, team: Mapping[str, Agent], guard: Choices | None) -> Member:
    tools, delegates = dict(agent._profile.tools), {}
    for name in dict.fromkeys(d if isinstance(d, str) else d.name for d in agent._delegates):
        if name not in team:
            hint = did_you_mean(name, team)
            raise UsageError(
                f"Agent {agent.name!r} delegates to {name!r}, which the app lacks.{hint}"
            )
        tool_name = f"delegate_to_{re.sub('[^A-Za-z0-9_-]+', '_', name)}"[:60]
        if tool_name in tools:  # names that differ only in signs, or in another script
            tool_name += f"_{len(tools)}"
        about = team[name]._about or team[name]._profile.instructions.partition("\n")[0][:200]
        tools[tool_name] = delegation_tool(tool_name, agent.name, name, about)
        delegates[tool_name] = name
    graph = build_graph(agent.name, replace(agent._profile, tools=tools, delegates=delegates))
    policy = Policy.of(guard, agent._guard, reasoning=agent._profile.reasons_in_tags)
    return Member(
        agent.name, graph, list(tools), agent.max_active, policy, _follow_ups(agent), agent
    )


def _follow_ups(agent: Agent) -> list[Program]:
    if not (agent._profile.memory or agent._profile.skills):
        return []
    from keryx.agent.reflection import follow_up  # only now, as it brings in numpy

    return [follow_up(agent._profile, agent.max_active)]
