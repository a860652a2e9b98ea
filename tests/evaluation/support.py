"""A scripted server with vLLM's adapter routes, whose models differ in which sums they can do."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

from keryx.testing import Reply, ScriptedModel, call, http_error, plan, say, verdict
from keryx.testing.scripted_model import _Handler
from tests.gateway.support import Gateway
from tests.support.cluster import PATIENCE, Cluster, variables

KEY = "the-providers-key"


class Vllm(ScriptedModel):
    """A model or adapter of skill N can double the numbers below N."""

    def __init__(self, **skills):
        super().__init__(self._reply, models=list(skills))
        self.skills = skills
        self.adapters = {}
        self.down = set()  # models that answer 500

    def __enter__(self):
        super().__enter__()
        self._server.RequestHandlerClass = _AdapterRoutes
        return self

    def restart(self):
        self.adapters.clear()

    def asked(self, objective):
        return [r for r in self.requests if r.objective == objective and r.purpose != "score"]

    def _reply(self, request):
        model, objective = request.body["model"], request.objective
        if (skill := (self.skills | self.adapters).get(model)) is None:
            return http_error(404, f"The model `{model}` does not exist.")
        if model in self.down:
            return http_error(500)
        if request.purpose == "score":
            grade = {"plan_coherence": 1, "factual_grounding": 0.9}
            return http_error(400) if "Baffle" in request.text else say(json.dumps(grade))
        if request.purpose == "plan":
            return plan("Answer").after(PATIENCE if objective == "Hang" else 0)
        if request.purpose == "verdict":
            return verdict(0.0 if objective == "Fail" else 1.0)
        if objective in ("Pay", "Delegate") and not request.tool_results:
            return call("pay") if objective == "Pay" else call("delegate_to_helper", task="Help")
        number = int(found[0]) if (found := re.search(r"\d+", objective)) else 1
        return say(f"{model} says {2 * number if number < skill else -1}")


class _AdapterRoutes(_Handler):
    def do_GET(self):
        vllm = self.server.model
        listed = [{"id": name, "root": f"org/{name}", "parent": None} for name in vllm.skills]
        listed += [{"id": name, "parent": "base"} for name in list(vllm.adapters)]
        self._send(Reply(), {"data": listed})

    def do_POST(self):
        if not self.path.endswith("load_lora_adapter"):
            return super().do_POST()
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != f"Bearer {KEY}":
            return self._send(http_error(401))
        adapters, name = self.server.model.adapters, asked["lora_name"]
        if self.path == "/v1/unload_lora_adapter":
            if adapters.pop(name, None) is None:
                return self._send(http_error(404, f"The lora adapter '{name}' cannot be found."))
        elif name in adapters:
            return self._send(
                http_error(400, f"The lora adapter '{name}' has already been loaded.")
            )
        elif (weights := Path(asked["lora_path"], "adapter_model.safetensors")).exists():
            adapters[name] = int(weights.read_text())
        else:
            return self._send(http_error(404, f"No adapter found for {asked['lora_path']}"))
        return self._send(Reply(body="Success."), kind="text/plain")


@contextmanager
def cluster_on(vllm, servers, folder, **settings):
    cluster = Cluster(servers, folder)
    cluster.model = vllm
    with cluster:
        cluster.env |= variables({"model_key": KEY, "model": "base"} | settings)
        yield cluster


def start_gateway(cluster):
    config = cluster.folder / "gateway.toml"
    config.write_text(
        "".join(
            f'[models.{route}]\nurl = "{cluster.model.url}"\nmodel = "{model}"\n'
            f'key_env = "VLLM_KEY"\ncache_seconds = 3600\nbreaker_failures = 1000\n'
            f"fallback = {fallback}\nusd_per_million = {{ input = 1, output = 1 }}\n"
            for route, model, fallback in (("inner", "base", ["outer"]), ("outer", "strong", []))
        )
    )
    env = cluster.env | {"VLLM_KEY": KEY} | variables({"connect_seconds": PATIENCE})
    log = cluster.folder / f"gateway-{len(cluster.workers)}.log"
    cluster.workers.append(Gateway(["gateway", "--config", str(config), "--port", "0"], env, log))
    return cluster.workers[-1].wait_until_ready()


def write_suite(path, *cases):
    """A number stands for the case of doubling it."""
    lines = [
        {"objective": f"Double {case}", "expected": 2 * case} if isinstance(case, int) else case
        for case in cases
    ]
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


def write_adapter(folder, skill):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text("{}")
    (folder / "adapter_model.safetensors").write_text(str(skill))
    return folder


def report_of(done, status=0):
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)
