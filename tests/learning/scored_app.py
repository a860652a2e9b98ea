"""Agents whose runs are scored, and a judge that does what a run's text spells out."""

import json
import re

from keryx import Agent, App, tool
from keryx.testing import grade, http_error
from tests.support.app import TOOLS
from tests.support.script import follow_the_objective, objective

DOWN = {"down"}  # the marks for which the judge answers 503


@tool(idempotent=True)
def broken() -> str:
    """Fail."""
    raise ValueError("out of order")


@tool(idempotent=True)
def numbers(count: int) -> str:
    """Count."""
    return " ".join(f"n{number}" for number in range(count))


def expected(run):
    if "expected" in run.metadata:
        return run.output == run.metadata["expected"], f"It said {run.output}."
    return None


async def thorough(run):
    if run.context.get("raises"):
        raise KeyError("no such answer")
    if "ends_with" in run.context:
        return float(run.calls[-1].output.endswith(run.context["ends_with"]))
    return None


def graded(*rounds, marks="1/1", score=1.0):
    """An objective that also tells the judge its marks, or to be `down`."""
    return json.dumps(json.loads(objective(*rounds, score=score)) | {"marks": marks})


def script(request):
    if request.purpose != "score":
        return follow_the_objective(request)
    marks = re.search(r'"marks": "(.*?)"', request.text)[1]
    if marks in DOWN:
        return http_error(503)
    return grade(*map(float, marks.split("/")), "As scripted.")


app = App(
    agents=[Agent("default", tools=[*TOOLS, broken, numbers], scorers=[thorough], max_plans=2)],
    scorers=[expected],
)
