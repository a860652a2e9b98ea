import json
import os
from pathlib import Path

import pytest

from tests.evaluation.support import Vllm, report_of
from tests.support.cluster import PATIENCE, ROOT
from tests.support.forking import run_keryx

DATA = Path(os.environ.get("SHARED_DATA") or ROOT.parent / "shared/data")
TAU_BENCH = DATA / "tau-bench/gpt-4o-airline.jsonl"


def score(tmp_path, *arguments, stdin=None, **variables):
    command = ["eval", "--traces", *map(str, arguments)]
    return run_keryx(command, os.environ | variables, tmp_path, stdin, PATIENCE)


def conversation(*outputs, **fields):
    messages = [{"role": "user", "content": "Look it up."}]
    for output in outputs:
        asked = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [asked]})
        messages.append({"role": "tool", "tool_call_id": "1", "name": "look", "content": output})
    return {"messages": [*messages, {"role": "assistant", "content": "Done."}], **fields}


def lines(*values):
    return "".join(f"{json.dumps(value)}\n" for value in values)


@pytest.mark.skipif(not TAU_BENCH.exists(), reason=f"needs {TAU_BENCH}; set SHARED_DATA")
def test_tau_benchs_runs_get_the_tool_precision_that_their_failed_calls_imply(tmp_path):
    failures = [
        sum(m["role"] == "tool" and m["content"].startswith("Error") for m in run["traj"])
        for run in map(json.loads, TAU_BENCH.read_text().splitlines())
    ]
    implied = [max(0, 1 - 0.2 * failed) for failed in failures]

    report = report_of(score(tmp_path, TAU_BENCH, "--messages-key", "traj", "--json"))

    assert any(failures)
    assert [run["scores"]["tool_precision"] for run in report["runs"]] == pytest.approx(implied)
    assert report["scores"]["tool_precision"]["mean"] == pytest.approx(sum(implied) / len(implied))
    assert report["scores"]["overall"] == {"mean": None, "runs": 0}


def test_what_a_trace_cannot_show_is_absent(tmp_path):
    trace = lines(
        {"session_id": "silent", "type": "tool_call", "tool_name": "look"},
        {"session_id": "plain", "type": "tool_call", "tool_name": "look"},
        {"session_id": "plain", "type": "tool_result", "tool_name": "look", "status": "failed"},
        conversation("Error: no", "No error here", "Error: no", id="twice"),
        conversation(id="twice"),
    )

    report = report_of(score(tmp_path, "-", "--json", stdin=trace))

    assert [(run["session_id"], run["scores"]) for run in report["runs"]] == [
        ("silent", {}),
        ("plain", {"state_validity": 1, "tool_precision": 0.8}),
        ("twice", {"state_validity": 1, "tool_precision": 0.6}),
        ("twice", {"tool_precision": 1}),
    ]
    assert report["scores"]["tool_precision"] == {"mean": 0.8, "runs": 3}
    assert not list(tmp_path.iterdir())  # no stack was started


def test_a_configured_model_judges_and_bad_lines_fail_the_command(tmp_path):
    trace = lines(conversation("Found."), conversation("Baffle")) + "oops\n"
    with Vllm(base=0) as vllm:
        done = score(tmp_path, "-", "--out", "out.json", stdin=trace, KERYX_MODEL_URL=vllm.url)

    assert done.returncode == 1
    assert "stdin, line 3: This is not JSON" in done.stderr
    assert "0.980 (1 of 2)" in done.stdout
    judged, baffling = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert judged["scores"]["factual_grounding"] == 0.9
    assert baffling["scores"].keys() == {"state_validity", "tool_precision"}
    assert "400" in baffling["unscored"]


def test_a_file_with_no_run_is_wrong_use(tmp_path):
    done = score(tmp_path, "-", stdin=lines({"traj": conversation()["messages"]}))
    assert done.returncode == 2
    assert "--messages-key traj" in done.stderr
