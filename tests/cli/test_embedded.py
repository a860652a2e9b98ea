"""`run` and `dev` with nothing configured."""

import json
import signal
from pathlib import Path

import httpx
from dotenv import dotenv_values

from keryx.embedded import is_running
from keryx.testing import ScriptedModel
from tests.cli.commands import only_line
from tests.embedded.support import alive, running, wait_until
from tests.support.cluster import PATIENCE
from tests.support.script import follow_the_objective, objective

APP = "--app", str(Path(__file__).with_name("small_app.py"))


def small(**input):
    return "run", "--graph", "small", "--input", json.dumps(input)


def test_run_needs_no_set_up_and_leaves_its_job_to_read(shell):
    with ScriptedModel(follow_the_objective) as model:
        sum = objective([("calculator", {"expression": "1234 * 5678 / 2"})])
        del shell.env["KERYX_SCORE_SAMPLE"]
        done = shell.keryx("run", sum, "--id", "sum", KERYX_MODEL_URL=model.url)
    assert (done.returncode, done.stdout) == (0, "3503326\n"), done.stderr
    # The embedded model's name and its way with tools did not reach this server.
    assert {request.body["model"] for request in model.requests} == {"scripted"}
    assert any("tools" in request.body for request in model.requests)
    assert not is_running(shell.folder / ".keryx")
    assert "score" not in {request.purpose for request in model.requests}  # that is left for dev
    # Only a job whose result was published may be deleted without force.
    assert only_line(shell.keryx("delete", "sum"), 0) == "Deleted job sum."


def test_a_waiting_job_is_answered_and_carried_on_without_dev(shell):
    assert shell.keryx(*small(ask="Colour?"), "--id", "q", *APP).returncode == 3
    assert "keryx run --id q" in shell.keryx("resume", "q", "red").stderr
    done = shell.keryx("run", "--id", "q", *APP)
    output = json.loads(done.stdout)  # the node's own print is not in it
    assert output["answer"] == "red"
    url, tools = output["model"]
    assert (url.startswith("http://127.0.0.1:"), tools) == (True, "text")


def test_a_run_outlives_the_one_that_was_serving_it_and_repeats_no_effect(shell):
    first = shell.start(*small(gate="a"), *APP)
    wait_until((shell.folder / "a.entered").exists)
    second = shell.start(*small(gate="b"), *APP)
    wait_until((shell.folder / "b.entered").exists)
    (shell.folder / "a").touch()
    first.says("Letting a step of job")
    (shell.folder / "b").touch()
    assert (first.status(), second.status()) == (0, 0)
    assert (shell.folder / "b.entered").read_text() == "once\n"


def test_dev_serves_every_role_revives_one_and_drains(shell):
    queued = shell.keryx("submit", "-", stdin='{"id": "early", "graph": "small", "input": {}}')
    assert "`keryx dev` will run it" in queued.stderr
    dev = shell.start("dev", *APP).says("keryx is ready")
    assert "Another `keryx dev`" in only_line(shell.keryx("dev"), 1)
    assert shell.keryx("run", "--id", "early").returncode == 0

    console = dotenv_values(shell.folder / ".keryx" / "env")["KERYX_API_URL"]
    assert f"The console is at {console}" in dev.stderr
    early = httpx.get(f"{console}/v1/jobs/early", trust_env=False, timeout=PATIENCE)
    assert early.json()["status"] == "completed"

    running(dev.descendants(), "desk").kill()
    dev.says("The desk worker ended with signal 9")
    assert shell.keryx(*small()).returncode == 0

    job = json.dumps({"id": "late", "graph": "small", "input": {"gate": "g"}})
    shell.keryx("submit", "-", stdin=job)
    wait_until((shell.folder / "g.entered").exists)
    processes = dev.descendants()
    dev.process.send_signal(signal.SIGINT)
    dev.says("Stopping; running steps")
    (shell.folder / "g").touch()
    assert dev.status() == 0
    assert not alive(processes)
    assert not (shell.folder / ".keryx" / "env").exists()
    assert json.loads(shell.keryx("show", "late", "--json").stdout)["steps"][0]["state"] == "done"


def test_a_worker_by_hand_finds_dev_and_a_killed_dev_leaves_nothing(shell):
    dev = shell.start("dev", "--no-workers", KERYX_MODEL_URL="http://127.0.0.1:1/v1")
    dev.says("keryx is ready")
    assert dotenv_values(shell.folder / ".keryx" / "env").keys() == {
        "KERYX_KAFKA",
        "KERYX_DATABASE_URL",
    }
    shell.start("worker", "--role", "keeper").says("is ready: keeper")
    processes = dev.descendants()
    dev.process.kill()
    wait_until(lambda: not alive(processes))


def test_dev_refuses_a_bad_app_in_one_line(shell):
    (shell.folder / "bad.py").write_text("print('loading')\nraise ValueError('no key')\n")
    line = only_line(shell.keryx("dev", "--app", "bad.py"), 2)
    assert "line 2): ValueError: no key" in line
    assert not is_running(shell.folder / ".keryx")
