"""Starting, guarding, tracing and stopping a gateway, alone and under `keryx dev`."""

import asyncio
import json
import os
import signal
from types import SimpleNamespace

import psutil
import pytest
from dotenv import dotenv_values

from keryx.learning.judge import is_embedded
from keryx.testing import ScriptedModel
from tests.cli.commands import Shell, only_line
from tests.embedded.support import alive
from tests.gateway.support import Gate, gateways, words, write_config
from tests.support.cluster import eventually
from tests.support.collector import collecting_spans
from tests.support.script import follow_the_objective, objective
from tests.tools.steps import in_step


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path, dict(os.environ)) as fresh:
        yield fresh


def test_an_open_address_needs_keys(shell, provider):
    config = write_config(shell.folder, provider, {"a": ""})
    refused = shell.keryx("gateway", "--config", config, "--host", "0.0.0.0", "--port", "0")
    assert "Set KERYX_GATEWAY_KEYS" in only_line(refused, 2)


async def test_each_key_opens_the_api_and_none_reaches_a_provider_or_a_span(provider, tmp_path):
    exporting = SimpleNamespace(env={"KERYX_GATEWAY_KEYS": "first-key-01, second-key-02"})
    trace, parent = "ab" * 16, "cd" * 8
    with (
        collecting_spans(exporting) as spans,
        gateways(tmp_path, provider, {"a": ""}, env=exporting.env) as [gateway],
    ):
        for wrong in ({}, {"Authorization": "Bearer first-key-0"}, {"Authorization": "Bearer é"}):
            assert (await gateway.ask("a", None, wrong)).error["code"] == "invalid_api_key"
        assert [gateway.get(p).status_code for p in ("/v1/models", "/healthz")] == [401, 200]
        assert not provider.calls
        for key in ("first-key-01", "second-key-02"):
            headers = {"Authorization": f"Bearer {key}", "traceparent": f"00-{trace}-{parent}-01"}
            assert (await gateway.ask("a", None, headers | {"Host": "gateway:8400"})).text == "a"
        await eventually(lambda: len(spans) == 4)
    forward, own = spans[:2]
    assert (own.name, own.trace, own.parent) == ("gateway a", trace, parent)
    assert (forward.name, forward.parent) == ("forward a", own.id)
    assert provider.calls["a"][0].headers["traceparent"] == f"00-{trace}-{forward.id}-01"
    assert "key-0" not in f"{provider.calls} {[span.text for span in spans]} {gateway.log}"


async def test_sigterm_finishes_calls_in_flight_and_sends_the_rest_elsewhere(provider, tmp_path):
    events = words("all ", "of it")
    provider.plays("a", [*events[:2], gate := Gate(), *events[2:]])
    with gateways(tmp_path, provider, {"a": "rpm = 1"}, drain_seconds=120) as [gateway]:
        streaming = asyncio.create_task(gateway.ask("a", stream=True))
        await eventually(lambda: provider.calls["a"])
        queued = asyncio.create_task(gateway.ask("a"))
        await eventually(lambda: gateway.metric("keryx_gateway_waiting"))
        gateway.terminate()
        for reply in (await queued, await gateway.ask("a")):
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert [gateway.get(path).status_code for path in ("/readyz", "/healthz")] == [503, 200]
        gate.set()
        assert (await streaming).text == "all of it"
        await eventually(lambda: gateway.process.exitcode == 0)


def test_dev_refuses_a_bad_configuration_before_it_starts_anything(shell):
    (shell.folder / "gateway.toml").write_text('[models.inner]\nurl = "embedded"\nrmp = 4\n')
    assert "line 3: models.inner.rmp" in only_line(shell.keryx("dev"), 2)
    assert not (shell.folder / ".keryx").exists()


def test_dev_points_its_workers_at_the_gateway_and_keeps_provider_keys_from_them(shell):
    with ScriptedModel(follow_the_objective) as model:
        (shell.folder / "gateway.toml").write_text(
            '[models.local]\nurl = "embedded"\n'
            f'[models.inner]\nurl = "{model.url}"\nkey_env = "PAID"\nrpm = 6000\n'
        )
        dev = shell.start("dev", PAID="provider-key-01").says("keryx is ready")
        done = shell.keryx("run", objective([("calculator", {"expression": "6 * 7"})]), "--json")
        assert json.loads(done.stdout)["output"] == "42", done.stderr
    assert {request.headers["authorization"] for request in model.requests} == {
        "Bearer provider-key-01"
    }
    assert any("tools" in request.body for request in model.requests)
    env = dotenv_values(shell.folder / ".keryx" / "env")
    assert (env["KERYX_MODEL"], env["KERYX_MODEL_URL"] in dev.stderr) == ("inner", True)
    with in_step({"model_url": env["KERYX_MODEL_URL"]}):  # scoring can tell the routes apart
        assert [asyncio.run(is_embedded(name)) for name in ("local", "inner")] == [True, False]
    children = psutil.Process(dev.process.pid).children()
    workers = [child for child in children if "worker" in child.cmdline()]
    assert ["PAID" in worker.environ() for worker in workers] == [False] * 5
    dev.process.send_signal(signal.SIGINT)
    assert dev.status() == 0
    assert not alive(children)
