"""AI agents as durable jobs on Kafka."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keryx.agent import Agent
    from keryx.app import App
    from keryx.client import Client
    from keryx.contracts.errors import KeryxError
    from keryx.learning.scorers import Run
    from keryx.runtime import context
    from keryx.schedules import Schedule
    from keryx.tools import tool

__all__ = ["Agent", "App", "Client", "KeryxError", "Run", "Schedule", "context", "tool"]

# Imported on first use: LangGraph and openai take seconds, which most commands need not pay.
_MODULES = {
    "Agent": "agent",
    "App": "app",
    "Client": "client",
    "KeryxError": "contracts.errors",
    "Run": "learning.scorers",
    "Schedule": "schedules",
    "context": "runtime",
    "tool": "tools",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'keryx' has no attribute {name!r}")
    return getattr(import_module(f"keryx.{_MODULES[name]}"), name)
