"""A scripted model, for tests and benchmarks. `plugin` has the pytest fixture that runs an app."""

from keryx.testing.scripted_model import ScriptedModel
from keryx.testing.scripts import Reply, Request, call, grade, http_error, plan, say, verdict

__all__ = [
    "Reply",
    "Request",
    "ScriptedModel",
    "call",
    "grade",
    "http_error",
    "plan",
    "say",
    "verdict",
]
