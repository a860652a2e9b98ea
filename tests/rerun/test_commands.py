"""Would my fix have helped? The real commands, each serving its own app."""

import json

from keryx.testing import ScriptedModel, call, plan, say, verdict
from tests.support.cluster import Cluster

SHOP = '''
from keryx import Agent, App, tool


@tool(idempotent=True)
def order(order_id: str) -> dict:
    """Look an order up."""
    return {"id": order_id, "cents": 1250}


@tool(idempotent=True)
def in_dollars(cents: int) -> str:
    """Write an amount in dollars."""
    return f"${cents / DIVISOR:.2f}"


app = App(agents=[Agent("support", tools=[order, in_dollars], max_plans=1)])
'''


def script(request):
    if request.purpose == "plan":
        return plan("Find the amount.")
    if request.purpose == "verdict":
        return verdict(1) if "$12.50" in request.text else verdict(0, "That is not the amount.")
    calls = [call("order", order_id="7"), call("in_dollars", cents=1250)]
    made = len(request.tool_results)
    return calls[made] if made < len(calls) else say(request.tool_results[-1])


def test_a_job_that_failed_on_a_buggy_tool_is_replayed_against_the_fix(servers, tmp_path):
    buggy, fixed = tmp_path / "buggy.py", tmp_path / "fixed.py"
    buggy.write_text(SHOP.replace("DIVISOR", "10"))
    fixed.write_text(SHOP.replace("DIVISOR", "100"))
    cluster = Cluster(servers, tmp_path)
    cluster.model = ScriptedModel(script)
    with cluster:
        cluster.env["KERYX_SCORE_SAMPLE"] = "0"
        first = cluster.keryx("run", "Order 7?", "--agent=support", "--id=t-812", "--app", buggy)
        assert first.returncode == 1, first.stderr
        asked = len(cluster.model.requests)

        replay = cluster.keryx("replay", "t-812", "--id=fixed", "--app", fixed)

        assert replay.returncode == 0, replay.stderr
        live = cluster.model.requests[asked:]
        assert [request.purpose for request in live] == ["action", "verdict"]
        assert all("$12.50" in request.text for request in live)  # so none came before the parting
        where, was, now, _, before, after, _, calls = replay.stdout.splitlines()
        assert where == "The runs part at step 5, in_dollars(cents=1250), in tools[0].output:"
        assert (was.split(), now.split()) == (["t-812", "$125.00"], ["fixed", "$12.50"])
        assert (before.split()[:2], after.split()[:2]) == (
            ["t-812", "failed"],
            ["fixed", "completed"],
        )
        assert calls == "Model calls: 3 from the record, 2 live."

        diff = cluster.keryx("diff", "t-812", "fixed", "--json")
        [pair] = json.loads(diff.stdout)["pairs"]
        assert diff.returncode == 1
        assert [(pair["parting"][s]["step"], pair["parting"][s]["tool"]) for s in "ab"] == [
            (5, "in_dollars")
        ] * 2

        trace = tmp_path / "fixed.jsonl"
        trace.write_text(cluster.keryx("trace", "fixed").stdout)
        assert cluster.keryx("diff", "t-812", trace).stdout.splitlines()[0] == where
        assert cluster.keryx("diff", "t-812", "nobody").returncode == 2

        fork = cluster.keryx("fork", "t-812", "--at=5", "--result=$12.50", "--json", "--app", buggy)
        assert (fork.returncode, json.loads(fork.stdout)["result"]["output"]) == (0, "$12.50")
