"""Scores, harvest and low-score letters, through real workers."""

import asyncio
import json
import re

import pytest

from keryx import KeryxError
from keryx.testing import ScriptedModel
from tests.learning.scored_app import DOWN, graded, script
from tests.support.cluster import Cluster, eventually
from tests.support.collector import collecting_spans

LOOKUP = [("lookup", {"name": "a"})]


@pytest.fixture(scope="module")
def scoring(servers, tmp_path_factory):
    cluster = Cluster(servers, tmp_path_factory.mktemp("scoring"))
    cluster.model = ScriptedModel(script, context=8192)
    with cluster, collecting_spans(cluster) as cluster.spans:
        del cluster.env["KERYX_SCORE_SAMPLE"]  # it is on by default
        cluster.start(app="tests.learning.scored_app:app", status_address="127.0.0.1:0")
        yield cluster


@pytest.fixture
async def client(scoring):
    async with scoring.client() as connected:
        yield connected


async def scored(client, objective, **fields):
    id = (await client.run(objective, **fields)).id
    return await eventually(lambda: client.score(id), f"the score of {id}")


async def scored_again(client, old):
    async def newer():
        new = await client.score(old.job_id)
        return new and new.scored_at > old.scored_at and new

    return await eventually(newer, "a new score")


async def letters_of(client, id, **options):
    of_kinds = [await client.dead_letters(kind=kind, **options) for kind in (None, "low_score")]
    return [letter for letters in of_kinds for letter in letters if letter.id == id]


async def test_a_good_run_is_harvested_at_no_cost_to_its_budget(scoring, client):
    both = [("flaky", {"failures": 1}), ("refund", {"to": "ada"})]
    waiting = await client.run(graded(LOOKUP, both, marks="0.9/0.85"))
    await client.reject(waiting.id)
    result = await client.wait(waiting.id)
    score = await eventually(lambda: client.score(result.id))

    assert (score.overall, score.harvested, score.judge) == (0.95, True, "scripted")
    assert score.state_validity.evidence == ["8 transitions, 0 not allowed."]
    assert score.tool_precision.evidence == ["0 of 3 calls failed."]
    assert score.plan_coherence.evidence == ["As scripted."]
    job = await client.job(result.id)
    assert (job.score, job.children, job.usage) == (score, [], result.usage)
    assert score in await client.scores(agent="default", harvested=True)
    assert await client.scores(agent="other") == []

    shown = scoring.keryx("show", result.id).stdout
    assert re.search(r"factual grounding +0.85 +As scripted.", shown)
    [span] = await eventually(
        lambda: [
            span
            for span in scoring.spans
            if span.trace == result.trace_id and "keryx.score.overall" in span.attributes
        ]
    )
    assert span.attributes["keryx.score.plan_coherence"] == 0.9
    assert span.attributes["keryx.score.harvested"] is True
    [worker] = scoring.workers
    assert worker.metric("keryx_scored_runs_total", outcome="harvested") >= 1
    assert worker.metric("keryx_score_sum", target="agent:default", dimension="overall") >= 0.95


async def test_a_low_score_is_a_letter_apart_that_only_an_overrule_settles(scoring, client):
    failed = await client.run(graded(score=0))
    score = await scored(client, graded([("broken", {})], marks="1/0.5"))
    id = score.job_id
    assert (score.overall, score.tool_precision.value, score.harvested) == (0.84, 0.8, False)

    published = await scoring.topic("dlq").first(id, kind="low_score")
    why = "Overall is 0.84, under 0.9. Factual grounding is 0.5, under 0.85."
    assert published["reason"] == {"code": "low_score", "message": why}
    failures, low_scores = scoring.keryx("dlq").stdout.split("Low scores")
    assert (failed.id in failures, id in failures, id in low_scores) == (True, False, True)
    only = json.loads(scoring.keryx("dlq", "--kind", "failed_job", "--json").stdout)
    assert {letter["kind"] for letter in only} == {"failed_job"}
    assert {letter.kind for letter in await client.dead_letters()} == {"failed_job"}
    # That table is all that the previous release reads, and all that a redrive can change.
    assert scoring.sql("SELECT id FROM dead_letters WHERE job_id = %s", id) == []
    assert scoring.workers[0].metric("keryx_dead_letters_total", kind="low_score") is None
    with pytest.raises(KeryxError, match="low score, which cannot be redriven"):
        await client.redrive(published["letter_id"])
    with pytest.raises(KeryxError):
        await client.retry(id)
    await client.request_scores([id])
    score = await scored_again(client, score)
    assert [letter.letter_id for letter in await letters_of(client, id)] == [published["letter_id"]]

    assert scoring.keryx("scores", "harvest", id, "--by", "ann", "--note", "Fine.").returncode == 0
    assert await letters_of(client, id) == []
    listed = scoring.keryx("scores", "redo", id, "--wait").stdout
    assert re.search(rf"{id} .* 0.84 +1.00 +0.80 +1.00 +0.50 +yes, as decided by ann: Fine", listed)
    assert await letters_of(client, id) == []

    await client.delete(id, force=True)
    assert await client.score(id) is None
    assert await letters_of(client, id, redriven=True) == []


async def test_a_person_can_discard_a_harvested_run(client):
    id = (await scored(client, graded())).job_id
    await client.overrule(id, False, note="It is rude.\0")
    score = await client.score(id)
    assert (score.harvested, score.why_not, score.overrule.note) == (False, [], "It is rude.\0")
    assert score in await client.scores(harvested=False)


async def test_a_failed_judge_leaves_the_run_unscored_with_the_reason(scoring, client):
    down, senseless = await asyncio.gather(
        scored(client, graded([("broken", {})], marks="down")), scored(client, graded(marks="7/7"))
    )
    assert "answered 503" in down.unscored
    assert "no usable score" in senseless.unscored
    for score in (down, senseless):
        assert (score.overall, score.plan_coherence, score.harvested) == (None, None, False)
        assert await letters_of(client, score.job_id) == []
    columns = "overall, state_validity, tool_precision, plan_coherence, harvested"
    stored = scoring.sql(f"SELECT {columns} FROM scores WHERE job_id = %s", down.job_id)
    assert stored == [(None, 1, 0.8, None, False)]


async def test_a_score_and_its_letter_stand_if_the_judge_fails_on_a_redo(scoring, client):
    score = await scored(client, graded(marks="0.3/0.3"))
    DOWN.add("0.3/0.3")
    done = scoring.keryx("scores", "redo", score.job_id, "--wait")

    assert (done.returncode, "earlier score stands" in done.stderr) == (1, True), done.stderr
    assert await client.score(score.job_id) == score
    assert len(await letters_of(client, score.job_id)) == 1
    failed = "SELECT error FROM follow_ups WHERE job_id = %s AND status = 'failed'"
    [(error,)] = scoring.sql(failed, score.job_id)
    assert "answered 503" in error["message"]


async def test_a_guard_finding_or_a_scorer_keeps_a_perfect_score_from_harvest(client):
    right, wrong, raised, looping = await asyncio.gather(
        scored(client, graded(LOOKUP), metadata={"expected": "found a"}),
        scored(client, graded(LOOKUP), metadata={"expected": "found b"}),
        scored(client, graded(), context={"raises": True}),
        scored(client, graded(LOOKUP, LOOKUP, LOOKUP)),
    )
    assert [(s.name, s.passed) for s in right.scorers] == [("expected", True), ("thorough", None)]
    assert right.harvested
    assert wrong.why_not == ["It did not pass the scorer expected."]
    assert wrong.scorers[0].evidence == "It said found a."
    assert raised.scorers[1].error == "KeyError: 'no such answer'"
    assert looping.why_not == ["The guard had a finding: RetryStormDetector."]
    assert [(s.overall, s.harvested) for s in (wrong, raised, looping)] == [(1, False)] * 3


async def test_the_judge_and_scorers_read_all_of_a_run_that_its_events_cut(scoring, client):
    count = 25_000  # more parts than one step reads
    long = graded([("numbers", {"count": count})], marks="0.95/0.95")
    score = await scored(client, long, context={"ends_with": f"n{count - 1}"})

    prompts = [r.text for r in scoring.model.requests if r.purpose == "score" and long in r.text]
    parts = [re.search(r"\nPart \d+:\n(?:  )?(.*)\n</run>", text, re.DOTALL)[1] for text in prompts]
    assert " ".join(f"n{number}" for number in range(count)) in "".join(parts)
    assert len(parts) > 20
    assert score.plan_coherence.evidence[0].startswith(f"Part {len(parts)} of {len(parts)}, 0.95")
    assert (score.scorers[1].value, score.harvested) == (1, True)


async def test_the_judge_knows_a_threads_earlier_turns(scoring, client):
    await client.run(graded([("lookup", {"name": "the key"})]), thread="t")
    await scored(client, graded(marks="0.99/0.99"), thread="t")
    [asked] = [r for r in scoring.model.requests if r.purpose == "score" and "0.99/0.99" in r.text]
    assert "Answered: found the key" in asked.text


async def test_a_failed_job_is_scored_with_no_second_letter_and_anew_once_retried(scoring, client):
    id = await client.submit(graded(LOOKUP, marks="0.1/0.1"), budget={"steps": 2})
    score = await eventually(lambda: client.score(id))
    assert (score.state_validity.value, score.why_not) == (1, ["The job failed."])
    assert [letter.kind for letter in await letters_of(client, id)] == ["failed_job"]
    with pytest.raises(KeryxError, match="only a completed run"):
        await client.overrule(id, True)

    scoring.sql("UPDATE jobs SET max_steps = 100 WHERE id = %s", id)
    await client.retry(id)
    score = await scored_again(client, score)
    assert score.state_validity.evidence == ["6 transitions, 0 not allowed."]
    assert [letter.kind for letter in await letters_of(client, id)] == ["low_score"]


async def test_forks_and_replays_keep_to_the_graph_and_are_not_harvested(scoring, client):
    source = (await scored(client, graded(LOOKUP))).job_id
    ids = [
        await client.replay(source),
        await client.fork(source, at=3, result="found b"),
        await client.fork(source, at=2, replace={"plan": ["Look"], "outputs": []}),
    ]
    assert [(await client.wait(id)).status for id in ids] == ["completed"] * 3
    await client.request_scores(ids)
    for id in ids:
        score = await client.wait_for_score(id)
        assert (score.overall, score.harvested) == (1, False), score
        assert score.why_not == ["It is a fork, a replay or a case of an evaluation."]
    assert any("Plan: (1) Look\n" in request.text for request in scoring.model.requests)


async def test_nothing_is_queued_if_one_job_cannot_be_scored(scoring, client):
    id = (await scored(client, graded())).job_id
    waiting = await client.run(graded([("refund", {"to": "bo"})]))
    with pytest.raises(KeryxError, match="neither completed nor failed"):
        await client.request_scores([id, waiting.id])
    with pytest.raises(KeryxError, match="nobody"):
        await client.request_scores([id, "nobody"])
    with pytest.raises(KeryxError, match="no score to overrule"):
        await client.overrule(waiting.id, False)
    assert scoring.sql("SELECT count(*) FROM follow_ups WHERE job_id = %s", id) == [(1,)]


async def test_a_sample_goes_by_the_jobs_id_and_the_others_can_be_asked_for(cluster):
    # With two slots, scoring may have one.
    cluster.start(score_sample=0.5, concurrency=2)
    ids = [f"job-{number}" for number in range(10)]
    async with cluster.client() as client:
        await asyncio.gather(*(client.run("Hello", id=id) for id in ids))
        points = cluster.sql("SELECT id FROM jobs WHERE sampling_point(id) < 0.5")
        sampled = {id for (id,) in points} & set(ids)
        assert 0 < len(sampled) < len(ids)
        assert {id for (id,) in cluster.sql("SELECT job_id FROM follow_ups")} == sampled

        await client.request_scores(set(ids) - sampled)
        await eventually(lambda: cluster.sql("SELECT count(overall) FROM scores") == [(len(ids),)])

        # As `keryx run` leaves it. Scoring that nobody will do must not keep a job from retention.
        cluster.sql("UPDATE offers SET max_active = 0 WHERE target LIKE 'score:%'")
        await client.request_scores(ids)
        retain = "SELECT apply_retention(0, 100, 10000)"
        await eventually(lambda: cluster.sql(retain) and not cluster.sql("SELECT FROM jobs"))
