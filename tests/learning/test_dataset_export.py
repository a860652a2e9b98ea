import asyncio
import json

import pytest

from tests.support.cluster import Cluster
from tests.support.script import objective

WORKERS_SECRET = "plain words of a worker"
TWO_ROUNDS = objective([("lookup", {"name": "a\x00b"})], [("repeat", {"text": "é"})])
PRIVATE = ["ada@example.org", WORKERS_SECRET, "from-the-context", "Zelda"]
# Fixed for good: a model must never be tested on what an earlier one learned.
HELD_OUT = {0, 2, 3, 4, 5, 6}


@pytest.fixture(scope="module")
def harvest(servers, tmp_path_factory):
    """A cluster in which every job but one is harvested."""
    jobs = {
        "rounds": {"objective": TWO_ROUNDS},
        "twin": {"objective": TWO_ROUNDS},
        "private": {
            "objective": objective([("lookup", {"name": " ".join(PRIVATE)})]),
            "context": {"auth": {"bearer": "from-the-context"}, "first_name": "Zelda"},
        },
        **{f"q{n}": {"objective": f"Question {n}?"} for n in range(8)},
        **{f"Q{n}": {"objective": f"QUESTION  {n}?"} for n in range(8)},
        "passed-over": {"objective": "Leave me out"},
    }

    async def run(cluster):
        async with cluster.client() as client:
            for id in await client.submit_many({"id": id, **job} for id, job in jobs.items()):
                assert (await client.wait(id)).status == "completed"
                assert (await client.wait_for_score(id)).harvested
            await client.overrule("passed-over", False)

    with Cluster(servers, tmp_path_factory.mktemp("harvest")) as cluster:
        cluster.start(score_sample=1, shop_secret=WORKERS_SECRET)
        asyncio.run(run(cluster))
        yield cluster


def export(cluster, *arguments):
    done = cluster.keryx("dataset", "export", *arguments)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def rows(harvest):
    return export(harvest)


def test_a_run_is_one_row_for_each_conversation_as_the_model_saw_it(harvest, rows):
    plan, action, verdict = [row for row in rows if "u0000" in json.dumps(row)]
    *_, last = [
        r for r in harvest.model.requests if (r.objective, r.purpose) == (TWO_ROUNDS, "action")
    ]
    seen = [(m["role"], m["content"] or "") for m in last.body["messages"]]
    assert [(m["role"], m["content"]) for m in action["messages"]] == [
        *seen,
        ("assistant", "found a\x00b | é"),
    ]
    assert action["tools"] == last.body["tools"]
    asked, answered = action["messages"][2:4]
    assert asked["tool_calls"][0]["function"] == {"name": "lookup", "arguments": {"name": "a\x00b"}}
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"]
    assert "steps" in json.loads(plan["messages"][-1]["content"])
    assert json.loads(verdict["messages"][-1]["content"])["score"] == 1


def test_only_harvested_runs_are_written_with_nothing_private(rows):
    text = json.dumps(rows)
    assert "found [email 1] [redacted] [redacted] [name 1]" in text
    assert [private for private in (*PRIVATE, "Leave me out") if private in text] == []


def test_the_sides_share_no_objective_and_make_up_the_whole(harvest, rows):
    sides = [export(harvest, "--split", side, "--test-share", 0.5) for side in ("train", "test")]
    assert sorted(map(json.dumps, sides[0] + sides[1])) == sorted(map(json.dumps, rows))
    texts = [" ".join(json.dumps(side).lower().split()) for side in sides]
    train, test = ({n for n in range(8) if f"question {n}?" in text} for text in texts)
    own_masks = export(harvest, "--split", "test", "--test-share", 0.5, "--mask", "(?i)question")
    assert {n for n in range(8) if f"[masked 1] {n}?" in json.dumps(own_masks)} == test
    assert (train, test) == (set(range(8)) - HELD_OUT, HELD_OUT)


def test_a_file_is_replaced_only_by_a_whole_export(harvest, rows, tmp_path):
    file = tmp_path / "data.jsonl"
    file.write_text("earlier")
    nowhere = f"{harvest.servers.database_url}_absent"
    assert harvest.keryx("dataset", "export", file, database_url=nowhere).returncode != 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]

    [counts] = export(harvest, file, "--json")
    assert counts == {"runs": 19, "rows": 54, "duplicates": 3, "runs_without_prompts": 0}
    assert [json.loads(line) for line in file.read_text().splitlines()] == rows


def test_a_job_stores_each_message_once_and_takes_them_with_it(harvest):
    count = "SELECT count(*) FROM prompt_pieces WHERE job_id = %s"
    assert harvest.sql(count, "rounds") == [(11,)]  # 3 openings of two, 2 rounds of two, the tools
    assert harvest.keryx("delete", "passed-over", "--force").returncode == 0
    assert harvest.sql(count, "passed-over") == [(0,)]
    assert harvest.sql("SELECT FROM exchanges WHERE job_id = 'passed-over'") == []
