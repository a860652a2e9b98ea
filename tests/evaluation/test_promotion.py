"""Real workers behind a real gateway. The base model can do 2 of the suite's 8 cases."""

import asyncio
import json
import shutil
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

from keryx.cli.carrying import Carrier
from keryx.cli.servers import Servers
from keryx.contracts.errors import RefusedError
from keryx.doctor.adapters import check_adapters
from keryx.evaluation.suite import read_suite
from keryx.models.adapted import _Following
from keryx.settings import Settings
from keryx.training import promotion
from keryx.training.nightly import Recipe, nightly
from keryx.training.trainer import Trained
from tests.evaluation.support import (
    Vllm,
    cluster_on,
    report_of,
    start_gateway,
    write_adapter,
    write_suite,
)
from tests.support.cluster import eventually


@pytest.fixture(scope="module")
def gated(servers, tmp_path_factory):
    vllm, folder = Vllm(base=2, strong=100), tmp_path_factory.mktemp("promotion")
    with cluster_on(vllm, servers, folder, model="inner", score_sample=0, app="") as running:
        running.gateway = start_gateway(running)
        running.env["KERYX_MODEL_URL"] = running.gateway.url
        running.suite = write_suite(folder / "suite.jsonl", *range(8))
        running.start(max_attempts=1)
        yield running


@pytest.fixture
async def cluster(gated):
    gated.sql("DELETE FROM adapters; DELETE FROM adapter_pipelines")
    gated.model.down.clear()
    await gated.gateway.ask("nobody")  # an unknown name has it look at once
    gated.model.restart()
    return gated


def promote(cluster, tmp_path, skill, *flags, status=0):
    adapter = write_adapter(tmp_path / "adapter", skill)
    flags = flags or ("--suite", cluster.suite, "--no-scores")
    return report_of(cluster.keryx("adapters", "promote", adapter, *flags, "--json"), status)


def states(cluster):
    return [row["state"] for row in report_of(cluster.keryx("adapters", "list", "--json"))]


async def answerer(gateway):
    """Always the same question, which the cache would answer if it could."""
    return (await gateway.ask("inner", "Who is there?")).text.split()[0]


async def comes_to_answer(gateway, name):
    async def is_there():
        return await answerer(gateway) == name

    await eventually(is_there, f"an answer by {name}")


def settings_of(cluster):
    names = ("kafka", "database_url", "namespace", "model_url", "model")
    return Settings(**{name: cluster.env[f"KERYX_{name.upper()}"] for name in names})


@contextmanager
def promoter_of(cluster):
    with (
        promotion.desk(settings_of(cluster), print) as desk,
        promotion.promoter(desk, None, cluster.folder / "adapters") as promoter,
    ):
        yield promoter


def evaluator_of(cluster):
    settings = settings_of(cluster)
    carrier = Carrier(Servers(settings), None, concurrency=8, timeout=60, with_scores=False)
    return partial(carrier.evaluate, read_suite(str(cluster.suite), settings))


@pytest.mark.parametrize(
    ("skill", "passed"), [(0, 0), (2, 2), (7, 7)], ids=["worse", "tie", "insignificant gain"]
)
async def test_an_adapter_that_does_not_clearly_win_is_not_promoted(
    cluster, tmp_path, skill, passed
):
    decision = promote(cluster, tmp_path, skill, status=1)

    assert (decision["outcome"], decision["in_service"]) == ("rejected", "inner")
    assert [rate["passed"] for rate in decision["success"].values()] == [2, passed]
    assert cluster.model.adapters == {}
    assert await answerer(cluster.gateway) == "base"
    assert (await cluster.gateway.ask(decision["adapter"])).status == 404


async def test_a_better_adapter_takes_over_everywhere_and_a_rollback_restores(
    cluster, client, tmp_path
):
    assert await answerer(cluster.gateway) == "base"

    first = promote(cluster, tmp_path, 8)
    assert "won 6 and lost 0" in first["reason"]
    await comes_to_answer(cluster.gateway, first["adapter"])
    assert (await client.run("Double 7")).output == f"{first['adapter']} says 14"
    later = start_gateway(cluster)
    assert await answerer(later) == first["adapter"]

    second = promote(cluster, tmp_path, 1, "--force")
    for gateway in (cluster.gateway, later):
        await comes_to_answer(gateway, second["adapter"])
    assert states(cluster) == ["in_service", "replaced"]
    later.kill()

    for restored in (first["adapter"], "base"):
        assert cluster.keryx("adapters", "rollback").returncode == 0
        await comes_to_answer(cluster.gateway, restored)
    assert cluster.model.adapters == {}
    assert "No adapter is in service" in cluster.keryx("adapters", "rollback").stderr


async def test_a_server_that_forgets_its_adapter_is_given_it_again(cluster, tmp_path):
    name = promote(cluster, tmp_path, 9, "--force")["adapter"]
    write_adapter(tmp_path / "adapter", 0)  # as the next `keryx train` would

    cluster.model.restart()
    [finding] = await check_adapters(settings_of(cluster))
    assert (finding.status, "does not list it" in finding.message) == ("problem", True)
    assert (await cluster.gateway.ask("inner", "Double 8")).text == f"{name} says 16"
    assert [finding.status for finding in await check_adapters(settings_of(cluster))] == ["ok"]

    cluster.model.restart()
    shutil.rmtree(cluster.folder / "home/adapters" / name)
    reply = await cluster.gateway.ask("inner", "Double 1")
    assert (reply.text, reply.usage["route"]) == ("base says 2", "inner")
    assert "No adapter found" in (await cluster.gateway.ask(name)).error["message"]


def test_an_outage_of_the_model_in_service_is_no_win_and_no_fallback_hides_it(cluster, tmp_path):
    cluster.model.down.add("base")

    decision = promote(cluster, tmp_path, 8, status=1)

    assert [rate["passed"] for rate in decision["success"].values()] == [0, 8]
    assert "8 more do not count" in decision["reason"]


async def test_a_killed_pipeline_changes_nothing_and_holds_others_off_for_its_lease(
    cluster, client, tmp_path
):
    endless = write_suite(tmp_path / "suite.jsonl", {"objective": "Hang", "expected": 1})
    doomed = write_adapter(tmp_path / "doomed", 50)
    arguments = ["adapters", "promote", str(doomed), "--force", "--suite", str(endless)]
    pipeline = cluster.fork(arguments, cluster.env)
    [job] = await eventually(lambda: client.jobs(status="running"))

    second = cluster.keryx("adapters", "promote", doomed, "--force")
    assert (second.returncode, "Another pipeline" in second.stderr) == (1, True)
    pipeline.kill()
    await client.cancel(job.id)
    assert await answerer(cluster.gateway) == "base"

    cluster.sql("UPDATE adapter_pipelines SET leased_until = now()")
    name = promote(cluster, tmp_path, 3, "--force")["adapter"]
    assert list(cluster.model.adapters) == [name]
    assert states(cluster) == ["in_service", "abandoned"]


@pytest.mark.parametrize(
    "meanwhile",
    [
        "UPDATE adapters SET state = 'rolled_back' WHERE state = 'promoted'",
        "UPDATE adapters SET state = 'abandoned' WHERE state = 'trial'",
    ],
    ids=["a rollback", "a lost lease"],
)
def test_a_win_that_was_overtaken_promotes_nothing(cluster, tmp_path, monkeypatch, meanwhile):
    monkeypatch.setattr(promotion, "_CATCHING_UP_SECONDS", 0)
    with promoter_of(cluster) as promoter:
        promoter.try_out(write_adapter(tmp_path / "old", 3), None, force=True)
        decide = promoter._decide
        monkeypatch.setattr(promoter, "_decide", lambda *a: cluster.sql(meanwhile) or decide(*a))
        with pytest.raises(RefusedError, match="Nothing was promoted"):
            promoter.try_out(write_adapter(tmp_path / "new", 8), None, force=True)
    assert cluster.sql("SELECT state FROM adapters ORDER BY id")[1] == ("abandoned",)


def test_the_nightly_pipeline_trains_on_new_harvest_but_never_on_the_suite(cluster):
    async def harvest(client):
        ids = [(await client.run(o)).id for o in ("Double 1", "Greet me", "Greet Ann", "Greet Bo")]
        await client.request_scores(ids)
        for id in ids:
            await eventually(lambda: client.score(id))
            await client.overrule(id, True)

    def train(options):
        trainings.append((options.base, options.epochs, options.data.read_text()))
        counts = dict.fromkeys(Trained.__annotations__, 0)
        found = {"adapter": write_adapter(options.out, 8), "loss_before": 2.0, "loss_after": 1.0}
        return Trained(**counts | found)

    command = ("adapters", "nightly", "--suite", cluster.suite, "--json")
    assert report_of(cluster.keryx(*command))["reason"].startswith("There are 0 rows")
    Servers(settings_of(cluster)).ask(harvest)
    trainings, recipe = [], Recipe(None, ["double  1"], 1, None, {"epochs": 2})

    with promoter_of(cluster) as promoter:
        first, second = (nightly(promoter, recipe, evaluator_of(cluster), train) for _ in "12")

    [(base, epochs, rows)] = trainings
    assert (base, epochs, "Greet" in rows, "Double" in rows) == ("org/base", 2, True, False)
    report = json.loads(first.model_dump_json())
    assert (report["outcome"], report["held_out_loss"]) == ("promoted", {"before": 2, "after": 1})
    assert [rate["passed"] for rate in report["success"].values()] == [2, 8]
    assert (second.outcome, second.in_service) == ("skipped", first.adapter)


async def test_after_an_idle_spell_no_call_goes_to_an_adapter_that_was_rolled_back():
    live = [(1, "base", "base", "tuned", "/tuned", "promoted")]

    async def rows(_):
        await asyncio.sleep(0)
        return live

    step, following = SimpleNamespace(rows=rows, settings=Settings()), _Following()
    assert await following.of(step, "base")
    live.clear()
    following._stale_at = 0
    assert await asyncio.gather(*(following.of(step, "base") for _ in "12")) == [None, None]


async def test_with_no_gateway_workers_follow_a_promotion_themselves(servers, tmp_path):
    with cluster_on(Vllm(base=2), servers, tmp_path, model="", score_sample=0, app="") as direct:
        suite = write_suite(tmp_path / "suite.jsonl", *range(2, 8))
        # There is no worker yet, so the command serves the jobs and their scoring itself.
        decision = promote(direct, tmp_path, 8, "--suite", suite, "--app", "tests.evaluation.app")
        assert decision["evaluation"]["runs"][1]["scores"]["overall"] == {"mean": 0.98, "runs": 6}
        name = decision["adapter"]
        direct.start()
        async with direct.client() as client:

            async def is_answered_by(name):
                return (await client.run("Double 1")).output == f"{name} says 2"

            assert await is_answered_by(name)
            direct.model.restart()
            assert await is_answered_by(name)
            assert direct.keryx("adapters", "rollback").returncode == 0
            await eventually(lambda: is_answered_by("base"))
