"""Only addresses are replaced: every other word and variable is as the files have it."""

import json
import os
import re
import subprocess
import sys

import httpx
import pytest

from keryx.doctor.configuration import known_variables
from keryx.settings import Settings
from tests.deployment import launches
from tests.support.cluster import PATIENCE, eventually
from tests.support.script import objective, steps

SERVERS = ("KERYX_KAFKA", "KERYX_DATABASE_URL", "KERYX_MODEL_URL", "OTEL_EXPORTER_OTLP_ENDPOINT")


def start(cluster, launch, here):
    assert {name for name in launch.env if name.startswith("KERYX_")} <= set(known_variables())
    env = {name: here.get(name, value) for name, value in launch.env.items()}
    env |= {"KERYX_NAMESPACE": cluster.namespace, "PATH": os.environ["PATH"]}
    words = {}
    if launch.arguments[0] == "gateway":
        [(path, routes)] = launch.files.items()
        config = cluster.folder / "gateway.toml"
        config.write_text(re.sub(r"http://[^\"]+", cluster.model.url, routes))
        words = {path: str(config), str(launch.port): "0", "0.0.0.0": "127.0.0.1"}
        assert set(words) <= set(launch.arguments)
    elif launch.arguments[0] == "serve":
        words = {str(launch.port): "0", "0.0.0.0": "127.0.0.1"}
        assert set(words) <= set(launch.arguments)
        assert "KERYX_API_TOKEN" in env  # or it would refuse that address
    elif launch.port:
        assert launch.env["KERYX_STATUS_ADDRESS"].endswith(f":{launch.port}")
    return cluster.fork([words.get(word, word) for word in launch.arguments], env)


def port_of(process):
    process.wait_until_ready()
    return re.search(r"(?:on port |ready at http://127.0.0.1:)(\d+)", process.log)[1]


def passes(health_check, port, process):
    assert health_check[:2] == ["CMD", "python"]
    words = [word.replace(f":{port}", f":{port_of(process)}") for word in health_check[2:]]
    return subprocess.run([sys.executable, *words], env={}).returncode == 0


@pytest.mark.parametrize("kind", ["compose", "kubernetes", "systemd", "launchd"])
async def test_the_command_lines_start_and_carry_a_job(cluster, spans, kind):
    planned = list(getattr(launches, kind)())
    here = {name: cluster.env[name] for name in SERVERS} | {"KERYX_STATUS_ADDRESS": "127.0.0.1:0"}
    is_whole_stack = planned[0].arguments == ["migrate"]
    running = []
    if is_whole_stack:
        migration = start(cluster, planned.pop(0), here)
        migration.process.join(PATIENCE)
        assert migration.process.exitcode == 0, migration.log
        [gateway] = [launch for launch in planned if launch.arguments[0] == "gateway"]
        planned.remove(gateway)
        running.append((gateway, start(cluster, gateway, here)))
        assert gateway.env["KERYX_MODEL_URL"].endswith(f"gateway:{gateway.port}/v1")
        here["KERYX_MODEL_URL"] = f"http://127.0.0.1:{port_of(running[0][1])}/v1"
    running += [(launch, start(cluster, launch, here)) for launch in planned]
    for launch, process in running:
        process.wait_until_ready()
        drain = launch.env.get("KERYX_DRAIN_SECONDS", Settings().drain_seconds)
        assert launch.grace >= float(drain) + 5
        for path in launch.probes:
            url = f"http://127.0.0.1:{port_of(process)}{path}"
            await eventually(lambda: httpx.get(url, trust_env=False, verify=False).is_success, path)
        if launch.health_check:
            await eventually(lambda: passes(launch.health_check, launch.port, process))

    async with cluster.client() as client:
        result = await client.run(objective([("calculator", {"expression": "6 * 7"})]))
    assert result.output == "42"
    if is_whole_stack:
        await eventually(lambda: len({span.service for span in spans}) == 6, "spans")
        [monitor] = [process for launch, process in running if launch.arguments == ["monitor"]]
        await eventually(lambda: monitor.metric("keryx_monitor_events_total", outcome="counted"))
        assert all(json.loads(line) for _, process in running for line in process.log.splitlines())
    for _, process in running:
        process.terminate()
    for _, process in running:
        process.process.join(PATIENCE)
        assert process.process.exitcode == 0


def test_only_the_gateway_gets_providers_keys_and_only_tools_the_shared_files():
    with_keys = [one.arguments[0] for one in launches.kubernetes() if "VLLM_API_KEY" in one.env]
    assert with_keys == ["gateway"]
    assert [name for name, s in launches.COMPOSE.items() if "gateway.env" in str(s)] == ["gateway"]

    [(claim, wanted)] = launches.manifests("PersistentVolumeClaim").items()
    deployments = launches.manifests("Deployment")
    assert wanted["spec"]["accessModes"] == ["ReadWriteMany"]
    assert [name for name, one in deployments.items() if claim in str(one)] == ["keryx-tool"]
    assert [name for name, s in launches.COMPOSE.items() if "files:/files" in str(s)] == ["tool"]


@pytest.mark.parametrize("own", ["keryx-gateway", "keryx-api"])
def test_a_service_leads_to_its_own_pods_alone(own):
    service = launches.manifests("Service")[own]["spec"]
    pods = {name: d["spec"]["template"] for name, d in launches.manifests("Deployment").items()}
    selector = service["selector"].items()

    chosen = [name for name, pod in pods.items() if selector <= pod["metadata"]["labels"].items()]

    assert chosen == [own]
    [port] = pods[own]["spec"]["containers"][0]["ports"]
    assert [one["port"] for one in service["ports"]] == [port["containerPort"]]


async def test_the_autoscaler_counts_ready_and_running_steps(cluster, client):
    scalers = launches.manifests("ScaledObject")
    [configuration] = [m for n, m in launches.manifests("ConfigMap").items() if "gateway" not in n]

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
