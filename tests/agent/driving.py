"""Runs an agent's graph against a scripted model, without the engine."""

from types import SimpleNamespace

from keryx.agent.team import members
from keryx.testing import ScriptedModel
from tests.tools.steps import in_step


async def drive(agent, script=None, *, settings=None, job=None, answers=(), history=(), **lists):
    """Gives the last `state`, each node's `details`, the `error` if any, and the `requests`."""
    run = SimpleNamespace(state=None, details=[], error=None)
    with (
        ScriptedModel(script, **lists) as model,
        in_step({"model_url": model.url} | (settings or {}), job, answers=answers) as run.step,
    ):
        start = {"objective": run.step.job.objective, "history": list(history)}
        try:
            async for run.state in members([agent])[0].graph.astream(start, stream_mode="values"):
                if run.step.detail:
                    run.details.append(dict(run.step.detail))
                    run.step.detail.clear()
        except BaseException as error:
            run.error = error
    run.requests = model.requests
    run.asked = lambda purpose: [r for r in model.requests if r.purpose == purpose]
    return run
