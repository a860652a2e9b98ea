"""The built-in agent: planner → executor ⇄ tool → evaluator → next step, replan or end."""

from keryx.agent.definition import Agent, default_agent

__all__ = ["Agent", "default_agent"]
