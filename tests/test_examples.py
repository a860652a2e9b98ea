"""The examples, through the fixture that users get."""

import json
import re

from keryx.testing import ScriptedModel, call, plan, say, verdict
from tests.support.cluster import ROOT


def example(name):
    return str(ROOT / "examples" / name)


def test_the_manuals_test_of_the_support_agent_passes(keryx_app, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)[1], names)
    names["test_a_refund_waits_for_approval"](keryx_app)


def test_the_map_reduce_graph_counts_each_text_in_its_own_step(keryx_app):
    counting = keryx_app(example("map_reduce.py"))
    result = counting.run(graph="graph", input={"texts": ["to be", "or not to be", "To"]})
    assert result.output == {"commonest": [["to", 3], ["be", 2], ["or", 1]]}
    assert result.usage.steps == 4


def test_the_supervisor_puts_its_specialists_answers_together(keryx_app):
    actions = {
        "Quote": call("delegate_to_sales", task="Price")
        + call("delegate_to_shipping", task="Days"),
        "Price": call("price", product="lamp", quantity=12),
        "Days": call("delivery_days", city="Oslo"),
    }

    def script(request):
        if request.purpose != "action":
            return plan("Do it.") if request.purpose == "plan" else verdict(1.0)
        match request.tool_results:
            case []:
                return actions[request.objective]
            case [cents, days]:
                return say(json.dumps({"cents": cents, "days": days}))
        return say(request.tool_results[0])

    team = keryx_app(example("team.py"), ScriptedModel(script))
    assert team.run("Quote", agent="supervisor").output == {"cents": 58800, "days": 4}


def test_a_graph_is_drawn_with_its_roles(cluster):
    drawn = cluster.keryx("graph", "graph", "--app", example("map_reduce.py")).stdout
    assert drawn.startswith("flowchart TD")
    assert 'n0["count<br/><i>role: executor</i>"]' in drawn
    assert "begin -.-> n0" in drawn
    assert (
        "Did you mean" in cluster.keryx("graph", "grph", "--app", example("map_reduce.py")).stderr
    )
