import json

import pytest

from keryx.contracts.errors import RefusedError
from tests.evaluation.support import Vllm, cluster_on, report_of, write_suite
from tests.support.cluster import PATIENCE, eventually


@pytest.fixture(scope="module")
def cluster(servers, tmp_path_factory):
    vllm, folder = Vllm(base=1, strong=100), tmp_path_factory.mktemp("evaluation")
    with cluster_on(vllm, servers, folder, app="tests.evaluation.app:app") as running:
        running.start()
        yield running


def named(*objectives):
    return [{"id": name, "objective": name, "expected": 2} for name in objectives]


async def test_only_a_right_answer_succeeds_and_an_evaluation_leaves_no_mark(
    cluster, client, tmp_path
):
    secret = {"objective": "Double 3", "expected": 7, "context": {"token": "hunter2-hunter2"}}
    cases = [2, secret, *named("Fail", "Pay", "Delegate", "Baffle")]
    suite = write_suite(tmp_path / "suite.jsonl", *cases)

    done = cluster.keryx("eval", suite, "--model", "strong", "--min-success", 0.51, "--json")

    [run] = report_of(done, 1)["runs"]
    right, wrong, failed, waiting, delegated, baffling = outcomes = run["outcomes"]
    assert [(o["status"], o["success"]) for o in outcomes] == [
        *(("completed", True), ("completed", False), ("failed", False), ("waiting", False)),
        *(("completed", True), ("completed", True)),
    ]
    assert "passed 3 of 6 cases" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    assert (wrong["answer"], failed["error"]["code"]) == ("strong says 6", "plans_exhausted")
    assert (await client.job(waiting["job_id"])).status == "cancelled"

    assert right["scores"]["overall"] == 0.98
    assert waiting["scores"] == {}
    assert baffling["scores"].keys() == {"state_validity", "tool_precision"}
    assert run["scores"]["factual_grounding"] == {"mean": 0.9, "runs": 4}
    assert run["tokens"] == sum(o["tokens"] for o in outcomes) > 0
    assert run["usd"] is None

    assert delegated["models"] == ["base", "strong"]
    assert cluster.sql("SELECT FROM jobs WHERE target LIKE 'memory:%'") == []
    assert await client.scores(harvested=True) == await client.dead_letters() == []
    assert await client.dead_letters(kind="low_score") == []
    with pytest.raises(RefusedError, match="evaluation"):
        await client.overrule(right["job_id"], True)
    assert {r.headers["cache-control"] for r in cluster.model.asked("Double 2")} == {"no-store"}

    flight_record = cluster.keryx("trace", right["job_id"]).stdout
    traced = cluster.keryx("eval", "--traces", "-", "--no-judge", "--json", stdin=flight_record)
    assert report_of(traced)["runs"][0]["scores"] == {"state_validity": 1, "tool_precision": 1}


def test_models_and_saved_reports_are_compared_case_by_case(cluster, tmp_path):
    suite, saved = write_suite(tmp_path / "suite.jsonl", *range(7)), tmp_path / "saved.json"
    both = ("--model", "strong", "--model", "base")

    done = cluster.keryx("eval", suite, *both, "--no-scores", "--out", saved)

    assert done.returncode == 1
    assert "7/7, 100% (65% to 100%)  1/7, 14% (3% to 51%)" in done.stdout
    assert "base is worse than strong." in done.stdout
    [found] = json.loads(saved.read_text())["comparisons"]
    assert (found["wins"], found["losses"], found["p"]) == (0, 6, 1 / 32)
    assert found["low"] < found["difference"] < found["high"] < 0

    fewer = write_suite(tmp_path / "fewer.jsonl", 9, 2, 0)
    later = cluster.keryx("eval", fewer, "--baseline", saved, "--no-scores", "--json")
    [found] = report_of(later)["comparisons"]
    assert (found["cases"], found["losses"], found["verdict"]) == (2, 1, "unclear")


async def test_a_job_is_not_left_running_by_a_timeout_or_a_signal(cluster, client, tmp_path):
    suite = write_suite(tmp_path / "suite.jsonl", *named("Hang"))

    [run] = report_of(cluster.keryx("eval", suite, "--timeout", 0.2, "--json"))["runs"]
    [outcome] = run["outcomes"]
    assert (outcome["status"], outcome["success"]) == ("timed_out", False)
    assert run["scores"]["overall"] == {"mean": None, "runs": 0}
    assert (await client.wait(outcome["job_id"])).status == "cancelled"  # it may not have arrived

    command = cluster.fork(["eval", str(suite)], cluster.env)
    [job] = await eventually(lambda: client.jobs(status="running"))
    command.terminate()
    command.process.join(PATIENCE)
    assert command.process.exitcode == 130
    assert (await client.job(job.id)).status == "cancelled"


def test_wrong_use_is_refused_before_any_job_is_sent(cluster, tmp_path):
    suite = write_suite(tmp_path / "suite.jsonl", 1)
    jobs = cluster.sql("SELECT count(*) FROM jobs")
    for arguments, words in {
        ("--agent", "helpr"): "Did you mean 'helper'",
        ("--baseline", suite): "is not a report",
        ("--out", tmp_path / "no/report.json"): "cannot write",
    }.items():
        done = cluster.keryx("eval", suite, *arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert cluster.sql("SELECT count(*) FROM jobs") == jobs
