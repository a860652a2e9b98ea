"""The agent's model: it calls a tool for each place in the objective, passing on what it saw."""

import json

from benchmarks.chaos.workload import has_effect, place_of
from keryx.testing import Reply, Request, call, grade, plan, say, verdict

_THINKING_SECONDS = 0.2


def follow_the_stages(request: Request) -> Reply:
    return _reply_to(request).after(_THINKING_SECONDS)


def _reply_to(request: Request) -> Reply:
    if request.purpose == "plan":
        return plan("Go through the stages")
    if request.purpose == "verdict":
        return verdict(1, "As scripted.")
    if request.purpose == "score":
        return grade(1, 1, "As scripted.")
    saw = request.tool_results
    passed = {place_of(link) for link in saw}
    for stage in json.loads(request.objective):
        if not passed.intersection(stage):
            calls = (call("pay" if has_effect(p) else "look", place=p, saw=saw) for p in stage)
            return sum(calls, Reply())
    return say(" ".join(saw))
