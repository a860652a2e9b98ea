"""Only addresses are replaced: every other word and variable is as the files have it."""

import json
import os
import subprocess
import sys

import pytest

from keryx.settings import Settings
from tests.deployment import launches
from tests.support.cluster import PATIENCE, eventually
from tests.support.script import objective, steps


@pytest.mark.parametrize("kind", ["compose", "kubernetes", "systemd", "launchd"])
async def test_the_command_lines_start_and_carry_a_job(cluster, spans, kind):
    planned = list(getattr(launches, kind)())
    servers = (
        "KERYX_KAFKA",
        "KERYX_DATABASE_URL",
        "KERYX_MODEL_URL",
        "OTEL_EXPORTER_OTLP_ENDPOINT",
    )
    here = {name: cluster.env[name] for name in servers} | {"KERYX_STATUS_ADDRESS": "127.0.0.1:0"}

    def start(launch):
        known = {f"KERYX_{name.upper()}" for name in Settings.model_fields}
        assert {name for name in launch.env if name.startswith("KERYX_")} <= known
        env = {name: here.get(name, value) for name, value in launch.env.items()}
        env |= {"KERYX_NAMESPACE": cluster.namespace, "PATH": os.environ["PATH"]}
        return cluster.fork(launch.arguments, env)

    if planned[0].arguments == ["migrate"]:
        migration = start(planned.pop(0))
        migration.process.join(PATIENCE)
        assert migration.process.exitcode == 0, migration.log
    workers = [(launch, start(launch)) for launch in planned]
    for launch, worker in workers:
        worker.wait_until_ready()
        drain = launch.env.get("KERYX_DRAIN_SECONDS", Settings().drain_seconds)
        assert launch.grace >= float(drain) + 5
        for path in launch.probes:
            await eventually(lambda: worker.get(path).is_success, path)
        if launch.health_check:
            await eventually(lambda: passes(launch.health_check, worker))

    async with cluster.client() as client:
        result = await client.run(objective([("calculator", {"expression": "6 * 7"})]))
    assert result.output == "42"
    if "OTEL_EXPORTER_OTLP_ENDPOINT" in planned[0].env:
        await eventually(lambda: len({span.service for span in spans}) == 5, "spans")
        assert all(json.loads(line) for _, w in workers for line in w.log.splitlines())
    for _, worker in workers:
        worker.terminate()
    for _, worker in workers:
        worker.process.join(PATIENCE)
        assert worker.process.exitcode == 0


def passes(health_check, worker):
    assert health_check[:2] == ["CMD", "python"]
    assert launches.IMAGE_ENV["KERYX_STATUS_ADDRESS"].endswith(":9464")
    words = [word.replace(":9464", f":{worker.status_port}") for word in health_check[2:]]
    return subprocess.run([sys.executable, *words], env={}).returncode == 0


async def test_the_autoscaler_counts_ready_and_running_steps(cluster, client):
    scalers = launches.manifests("ScaledObject")
    [configuration] = launches.manifests("ConfigMap").values()

    def demand():
        queries = {
            name: s["spec"]["triggers"][0]["metadata"]["query"] for name, s in scalers.items()
        }
        return {
            name: cluster.sql(query.replace("keryx.", f"{cluster.namespace}."))[0][0]
            for name, query in queries.items()
        }

    cluster.start("keeper,executor", concurrency=2)
    held = [await client.submit(**steps({"name": "a", "gate": "g"})) for _ in range(5)]
    await client.run(**steps({"name": "a", "on": "executor", "ask": ["Well?"]}), priority="high")
    idle = dict.fromkeys(scalers, 0)
    await eventually(lambda: demand() == idle | {"keryx-executor": 5}, "two running, three ready")
    await client.submit(**steps({"name": "a", "on": "tool"}), priority="high")
    await eventually(lambda: demand() == idle | {"keryx-executor": 5, "keryx-tool": 1})
    cluster.open_gate("g")
    for id in held:
        await client.wait(id)
    assert demand() == idle | {"keryx-tool": 1}

    for name, scaler in scalers.items():
        assert scaler["spec"]["scaleTargetRef"]["name"] == name
        assert "replicas" not in launches.manifests("Deployment")[name]["spec"]
        assert scaler["spec"]["maxReplicaCount"] <= int(configuration["data"]["KERYX_PARTITIONS"])


def test_every_compose_service_is_pinned_checked_and_on_loopback():
    for name, service in launches.COMPOSE.items():
        assert "build" in service or any(c.isdigit() for c in service["image"].split(":")[1])
        assert "healthcheck" in service or name == "migrate"
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        for volume in service.get("volumes", ()):
            assert not volume.startswith("./") or (launches.ROOT / volume.split(":")[0]).exists()
