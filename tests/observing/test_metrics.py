import re

import pytest

from tests.api.support import serve
from tests.monitor import support as monitors
from tests.observing.prometheus import ALERTS, DASHBOARDS, panel_queries, prometheus
from tests.support.cluster import ROOT, Cluster, eventually, variables
from tests.support.programs import require
from tests.support.script import objective, steps

SELECTOR = re.compile(r"\b(?:keryx|process)_\w+(?:\{[^}]*\})?")
GROUPING = re.compile(r"\b(?:by|on) \(([^)]*)\)")

ROUTES = """
[models.inner]
url = "{url}"
rpm = 100000
tpm = 100000000
usd_per_million = {{ input = 1.0, output = 2.0 }}
fallback = ["outer"]
[models.outer]
url = "{url}"
"""


@pytest.fixture
def watched(servers, tmp_path):
    with Cluster(servers, tmp_path) as cluster:
        config = tmp_path / "gateway.toml"
        config.write_text(ROUTES.format(url=cluster.model.url))
        monitor = monitors.launch(cluster)
        gateway = cluster.fork(["gateway", "--config", str(config), "--port", "0"], cluster.env)
        url, port = re.search(r"ready at (\S+:(\d+)/v1)", gateway.wait_until_ready().log).groups()
        cluster.env |= variables({"model_url": url, "model": "inner", "outer_model": "outer"})
        roles = "planner,executor,tool,evaluator"
        keeper, worker = cluster.start_each("keeper", roles, status_address="127.0.0.1:0")
        yield cluster, keeper, worker, monitor.wait_until_ready(), port


async def load(cluster, keeper):
    """One of everything that is counted. Returns the agent's job."""
    async with cluster.client() as client:
        doomed = cluster.start("executor", app="tests.support.app:held")
        await client.submit(
            graph="held", id="secret-id", input=steps({"name": "a", "gate": "g"})["input"]
        )
        await cluster.reaches("secret-id", "a")
        doomed.kill()
        cluster.produce(b"not json", {"id": "x", "agent": "secret-name", "objective": "?"})
        await client.run(**steps({"name": "a", "ask": ["Well?"]}))
        await client.run(**steps({"name": "a", "raise": "ValueError"}))
        result = await client.run(objective([("flaky", {"failures": 1})]))
    await eventually(lambda: keeper.metric("keryx_rescues_total", role="executor"), "a rescue")
    return result


async def test_what_happens_is_counted_with_no_label_that_a_sender_chose(watched):
    cluster, keeper, worker, monitor, _ = watched
    result = await load(cluster, keeper)

    for name, labels in (
        ("keryx_job_seconds_count", {"target": "agent:default", "status": "completed"}),
        ("keryx_job_seconds_count", {"target": "graph:script", "status": "failed"}),
        ("keryx_job_seconds_count", {"target": "unknown", "status": "failed"}),
        ("keryx_dead_letters_total", {"kind": "rejected_message"}),
        ("keryx_open_waits", {"reason": "interrupt"}),
        ("keryx_workers", {"role": "executor"}),
    ):
        await eventually(lambda: keeper.metric(name, **labels) == 1, f"{name} {labels}")
    assert worker.metric("keryx_attempts_total", role="tool", outcome="retry") == 1
    assert worker.metric("keryx_step_run_seconds_count", role="tool") == 2
    assert worker.metric("keryx_step_wait_seconds_count", role="tool") == 2
    assert worker.metric("keryx_tokens_total", direction="input") == result.usage.input_tokens > 0
    exposed = "".join(process.get("/metrics").text for process in (keeper, worker, monitor))
    assert "secret" not in exposed
    page = (ROOT / "docs/observing.md").read_text()
    assert set(re.findall(r"^# TYPE (keryx_\w+)", exposed, re.MULTILINE)) == set(
        re.findall(r"^\| `(keryx_\w+)`", page, re.MULTILINE)
    )


async def test_every_dashboard_and_alert_query_names_series_that_prometheus_has(watched, tmp_path):
    require("prometheus")
    cluster, keeper, worker, monitor, gateways_port = watched
    api = serve(cluster)
    ports = [gateways_port, api.port, *(one.status_port for one in (keeper, worker, monitor))]
    with prometheus(tmp_path, ports) as ask:

        def series(query):
            return (ask("query", query=query) or {}).get("result")

        await eventually(lambda: series("sum(up) == 5"), "all being scraped")
        api.get("jobs")
        result = await load(cluster, keeper)
        async with cluster.client() as client:
            await client.run(objective(*[[("lookup", {"name": "the same"})]] * 4))  # a finding
            await client.run(objective(score=0))  # an escalation

        for query in (*panel_queries(), *(alert["expr"] for alert in ALERTS)):
            assert series(query) is not None, query
            labels = set()
            for selector in SELECTOR.findall(query):
                found = await eventually(lambda: series(selector), selector)
                labels |= {label for one in found for label in one["metric"]}
            assert set(re.findall(r"\w+", " ".join(GROUPING.findall(query)))) <= labels, query
        for query in panel_queries():
            await eventually(lambda: series(query), f"data for {query}")
        for variable in (v for board in DASHBOARDS for v in board["templating"]["list"]):
            if variable["type"] == "query":
                name, label = re.findall(r"\w+", variable["query"])[1:]
                assert label in series(name)[0]["metric"]
        assert {r["health"] for group in ask("rules")["groups"] for r in group["rules"]} == {"ok"}
        await eventually(lambda: "KeryxMessagesRejected" in str(ask("alerts")), "an alert")
        exemplars = {"query": "keryx_job_seconds_bucket"}
        await eventually(lambda: result.trace_id in str(ask("query_exemplars", **exemplars)))
