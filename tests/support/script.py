"""A model that does what the objective spells out, so that one server can serve every test."""

import json

from keryx.testing import Reply, call, grade, plan, say, verdict


def objective(*rounds, score=1.0):
    """Each round is a list of (tool, arguments), called at once. The answer is their results."""
    return json.dumps({"rounds": rounds, "score": score})


def follow_the_objective(request):
    if request.purpose == "score":
        return grade(1, 1, "As scripted.")
    try:
        script = json.loads(request.objective)
    except ValueError:
        script = {"rounds": [], "score": 1.0}
    if request.purpose == "plan":
        return plan("Do what the objective says")
    if request.purpose == "verdict":
        return verdict(script["score"], "As scripted.")
    answered = len(request.tool_results)
    for calls in script["rounds"]:
        if answered == 0:
            return sum((call(tool, **arguments) for tool, arguments in calls), Reply())
        answered -= len(calls)
    return say(" | ".join(request.tool_results) or "nothing to do")


def steps(*listed):
    """The fields of a job for the `script` graph. A plain name stands for a step with just that."""

    def whole(step):
        if isinstance(step, list):
            return [whole(sibling) for sibling in step]
        return {"name": step} if isinstance(step, str) else step

    return {"graph": "script", "input": {"steps": [whole(step) for step in listed]}}
