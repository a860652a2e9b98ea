"""The keryx command lines in the deployment files, each with the environment that it would get."""

import configparser
import plistlib
import re
import shlex
import subprocess
from functools import cache
from typing import NamedTuple

import yaml
from dotenv import dotenv_values

from tests.support.cluster import ROOT
from tests.support.programs import require

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
_DOCKERFILE = (ROOT / "infra/Dockerfile").read_text()
IMAGE_ENV = dict(
    p.split("=") for p in re.search(r"^ENV (.*)", _DOCKERFILE, re.MULTILINE)[1].split()
)

SECRETS = {  # as the manual makes them
    "keryx": {"KERYX_DATABASE_URL": "postgresql://db/keryx"},
    "keryx-model": {"KERYX_MODEL_KEY": "a-callers-key"},
    "keryx-api": {"KERYX_API_TOKEN": "a-token-for-the-api"},
    "keryx-gateway": {"KERYX_GATEWAY_KEYS": "a-callers-key", "VLLM_API_KEY": "a-providers-key"},
}


class Launch(NamedTuple):
    arguments: list[str]
    env: dict[str, str]
    grace: float | None = None  # seconds from SIGTERM to SIGKILL
    probes: tuple[str, ...] = ()  # paths
    health_check: list[str] | None = None  # a command
    port: int | None = None  # where the probes and the health check look
    files: dict[str, str] | None = None  # those that are mounted, by path


def compose():
    for service in COMPOSE.values():
        if "env_file" in service:
            check = service.get("healthcheck", {}).get("test")
            mounts = [volume.split(":") for volume in service["volumes"] if volume.startswith("./")]
            assert "environment" not in service  # keryx.env could not overrule it
            yield Launch(
                service["command"],
                IMAGE_ENV | dotenv_values(ROOT / service["env_file"][0]),
                float(service.get("stop_grace_period", "10s").removesuffix("s")),
                health_check=check,
                port=check and int(re.search(r":(\d+)/", check[-1])[1]),
                files={inside: (ROOT / outside).read_text() for outside, inside, _ in mounts},
            )


@cache
def manifests(kind):
    require("kubectl")
    rendered = subprocess.check_output(["kubectl", "kustomize", ROOT / "k8s/overlays/example"])
    return {m["metadata"]["name"]: m for m in yaml.safe_load_all(rendered) if m["kind"] == kind}


def kubernetes():
    for workload in (manifests("Job") | manifests("Deployment")).values():
        pod = workload["spec"]["template"]
        [container] = pod["spec"]["containers"]
        env = dict(IMAGE_ENV)
        for source in container["envFrom"]:
            if "configMapRef" in source:
                env |= manifests("ConfigMap")[source["configMapRef"]["name"]]["data"]
            elif (secret := source["secretRef"])["name"] in SECRETS or not secret.get("optional"):
                env |= SECRETS[secret["name"]]
        for variable in container.get("env", ()):
            if "valueFrom" in variable:
                label = variable["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]
                env[variable["name"]] = pod["metadata"]["labels"][label]
            else:
                env[variable["name"]] = variable["value"]
        ports = {port["name"]: port["containerPort"] for port in container.get("ports", ())}
        probes = [probe["httpGet"] for name, probe in container.items() if name.endswith("Probe")]
        [port] = {ports[probe["port"]] for probe in probes} or [None]
        assert not port or pod["metadata"]["annotations"]["prometheus.io/port"] == str(port)
        folders = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        files = {
            f"{folders[volume['name']]}/{name}": text
            for volume in pod["spec"]["volumes"]
            if "configMap" in volume
            for name, text in manifests("ConfigMap")[volume["configMap"]["name"]]["data"].items()
        }
        yield Launch(
            [env[word[2:-1]] if word.startswith("$(") else word for word in container["args"]],
            env,
            pod["spec"].get("terminationGracePeriodSeconds"),
            tuple(probe["path"] for probe in probes),
            port=port,
            files=files,
        )


def launchd():
    job = plistlib.loads((ROOT / "infra/launchd/keryx.plist").read_bytes())
    yield Launch(job["ProgramArguments"][1:], job["EnvironmentVariables"], job["ExitTimeOut"])


def systemd():
    unit = configparser.RawConfigParser(strict=False)
    unit.read(ROOT / "infra/systemd/keryx@.service")
    command = shlex.split(unit["Service"]["ExecStart"].replace("%i", "all"))
    env = dict.fromkeys(("KERYX_KAFKA", "KERYX_DATABASE_URL", "KERYX_MODEL_URL"), "")
    yield Launch(command[1:], env, float(unit["Service"]["TimeoutStopSec"]))
