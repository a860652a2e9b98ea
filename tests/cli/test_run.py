import json
import os
import pty
import re
import shlex
import signal
import subprocess
from contextlib import suppress

from tests.cli.commands import KERYX, Shell, new_id, only_line
from tests.support.script import objective, steps

HOSTILE = "[red]x[/red] [/b] :smile: \x1b]0;title\x07 \x9b2J \u202e é"
SPELLED_OUT = r"[red]x[/red] [/b] :smile: \x1b]0;title\x07 \x9b2J \u202e "


def graph(*listed):
    return "--graph", "script", "--input", json.dumps(steps(*listed)["input"])


def test_progress_goes_to_stderr_and_the_answer_alone_to_stdout(fleet):
    done = fleet.keryx("run", objective([("lookup", {"name": "a"})], [("flaky", {"failures": 1})]))
    assert (done.returncode, done.stdout) == (0, "found a | got through\n")
    in_order = [
        "1. Do what the objective says",
        'lookup(name="a") -> found a',
        "tool failed: flaky: ",
        "flaky(failures=1) -> got through",
        "1.00, passed: As scripted.",
        "Completed",
    ]
    assert re.search(".*".join(map(re.escape, in_order)), done.stderr, re.DOTALL), done.stderr


async def test_json_prints_the_published_result(fleet):
    id = new_id()
    done = fleet.keryx("run", *graph("a"), "--id", id, "--json")
    assert json.loads(done.stdout) == await fleet.topic("results").first(id)


def test_a_failed_job_exits_with_1_and_tells_its_error_once(fleet):
    done = fleet.keryx("run", *graph({"name": "a", "raise": "ValueError"}))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count("it broke") == 1
    assert "it broke" in done.stderr.splitlines()[-1]


def test_a_wait_exits_with_3_and_prints_commands_that_work(fleet):
    id = f"-it's {new_id()}"
    waiting = fleet.keryx("run", objective([("refund", {"to": "Ann"})]), "--id", id)
    assert (waiting.returncode, waiting.stdout) == (3, "")
    assert 'Approve refund(to="Ann"' in waiting.stderr
    approve, _, follow = map(shlex.split, re.findall(r"^  keryx (.*)", waiting.stderr, re.M))
    assert only_line(fleet.keryx(*approve), 0) == "Approved."
    assert fleet.keryx(*follow).stdout == "paid Ann\n"


def test_an_unknown_name_gets_the_nearest(fleet):
    assert "Did you mean 'script'?" in only_line(fleet.keryx("run", "--graph", "scrip"), 2)


async def test_ctrl_c_cancels_the_job(fleet, fleet_shell):
    id = new_id()
    run = fleet_shell.start("run", *graph({"name": "a", "gate": id}), "--id", id)
    await fleet.reaches(id, "a")
    run.process.send_signal(signal.SIGINT)
    assert run.status() == 1
    assert run.stderr.splitlines()[-1] == f"Job {id} was cancelled."
    await fleet.reaches(id, "a stopped")


async def test_ctrl_c_leaves_a_job_that_was_only_watched(fleet, fleet_shell, client):
    id = new_id()
    await client.submit(id=id, **steps({"name": "a", "gate": id}))
    await fleet.reaches(id, "a")
    run = fleet_shell.start("run", "--id", id).says(f"Job {id}")
    run.process.send_signal(signal.SIGINT)
    assert run.status() == 130
    fleet.open_gate(id)
    assert (await client.wait(id)).status == "completed"


def test_text_stays_text_on_a_terminal_and_in_an_ascii_locale(fleet):
    id = new_id()
    ours, theirs = pty.openpty()
    run = subprocess.Popen(
        [*KERYX, "run", objective([("repeat", {"text": HOSTILE})]), "--id", id],
        env=fleet.env | {"TERM": "xterm", "COLUMNS": "400", "PYTHONIOENCODING": "ascii"},
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as screen, suppress(OSError):  # as Linux says "the end"
        while piece := screen.read(4096):
            shown += piece
    assert run.wait() == 0
    assert shown.decode("ascii").count(SPELLED_OUT + r"\xe9") == 3  # tool, result and answer
    assert b"\x1b]" not in shown

    for command in (["show", id], ["show", id, "--json"], ["trace", id]):
        printed = fleet.keryx(*command).stdout
        assert "é" in printed
        assert not set(printed) & set("\x1b\x07\x9b\u202e")
    assert json.loads(fleet.keryx("run", "--id", id, "--json").stdout)["output"] == HOSTILE


def test_configured_servers_are_served_only_with_an_explicit_app(cluster, tmp_path):
    with Shell(tmp_path, cluster.env) as shell:
        run = shell.start("run", "--graph", "small", "--input", "{}", "--id", "first")
        run.says("No keeper and no worker for the graph 'small' is running")
        app = os.path.join(os.path.dirname(__file__), "small_app.py")
        serving = shell.start(
            "run", "--id", "second", "--graph", "small", "--input", '{"gate": "g"}', "--app", app
        )
        assert run.status() == 0
        (tmp_path / "g").touch()
        assert serving.status() == 0
    assert not (tmp_path / "home").exists()
