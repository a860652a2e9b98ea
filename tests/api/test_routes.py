import json
from dataclasses import dataclass

import pytest

from keryx.api.steps import _content
from keryx.graph.codec import encode
from tests.api.support import frames, path_of, refusal
from tests.support.cluster import eventually
from tests.support.script import objective, steps

KEY = "sk-" + "a1" * 15
JSON = {"Content-Type": "application/json"}


def ids(api, **filters):
    return [job["id"] for job in api.get("jobs", **filters)["jobs"]]


def letter_of(api, id):
    return next((x for x in api.get("dead-letters")["letters"] if x["id"] == id), None)


def test_a_job_is_sent_read_approved_and_looked_into(api):
    trace = "0af7651916cd43dd8448eb211c80319c"
    job = {"id": "t-1", "objective": objective([("refund", {"to": "ada"})])}
    sent = api.http.post("jobs", json=job, headers={"traceparent": f"00-{trace}-{'1' * 16}-01"})
    assert (sent.status_code, sent.json()["id"]) == (202, "t-1")
    [wait] = api.result("t-1")["waiting"]
    assert api.get("jobs/t-1")["standing"]["sentence"] == (
        "Waiting for a person to approve the call of refund."
    )
    assert wait["wait_id"] in [w["wait_id"] for w in api.get("waits", reason="approval")["waits"]]

    answer = {"wait_id": wait["wait_id"], "value": "yes"}
    assert refusal(api.http.post("jobs/t-1/resume", json=answer)) == (409, "needs_boolean")
    api.post("jobs/t-1/resume", **answer | {"value": True, "by": "grace"})
    assert api.result("t-1")["output"] == "paid ada"

    view = api.get("jobs/t-1")
    assert (view["trace_url"], view["decisions"][0]["by"]) == (
        f"http://127.0.0.1/t/{trace}",
        "grace",
    )
    assert ["evaluator", "planner"] in view["drawing"]["conditional_edges"]  # it was not taken
    assert [step["index"] for step in api.get("jobs/t-1", from_step=4)["steps"]] == [4, 5]
    planner, tool, executor = (api.get(f"jobs/t-1/steps/{index}") for index in (1, 3, 4))
    assert {"step": 0, "node": "__start__", "key": "objective", "value": job["objective"]} in (
        planner["state"]
    )
    assert tool["argument"]["value"]["arguments"] == {"to": "ada"}
    assert tool["writes"][0]["value"][0]["text"] == "paid ada"
    [call] = executor["model_calls"]
    assert (call["messages"][-1]["content"], call["reply"]["content"]) == ("paid ada", "paid ada")
    assert refusal(api.http.get("jobs/t-1/steps/99")) == (404, "not_found")

    [spent] = api.get("usage", job="t-1", by="agent")["groups"]
    assert (spent["calls"], spent["input_tokens"]) == (4, view["usage"]["input_tokens"])
    assert sum(period["calls"] for period in api.get("usage/periods")["periods"]) >= 4
    assert api.post("jobs", **job) == {"id": "t-1", "arrived": True}
    assert refusal(api.http.post("jobs", json=job | {"objective": "Other"})) == (409, "refused")


def test_a_step_shows_each_keys_last_write_or_all_that_its_reducer_merges(api):
    id = api.run(**steps("a", ["b", "c"], "d"))["id"]
    by_node = {step["node"]: step["index"] for step in api.get(path_of(id))["steps"]}
    state = api.get(path_of(id, f"/steps/{by_node['gather']}"))["state"]
    assert [write["value"] for write in state if write["key"] == "done"] == [["a"], ["b"], ["c"]]
    assert [write["step"] for write in state if write["key"] == "steps"] == [0]
    sibling = api.get(path_of(id, f"/steps/{by_node['sibling_executor']}"))
    assert sibling["argument"] == {"node": "sibling_executor", "value": {"name": "c", "at": 2}}


async def test_a_step_of_a_fork_shows_the_state_as_it_was_edited(api):
    source = api.run(graph="loop", input={"n": 1})["id"]
    async with api.cluster.client() as client:
        id = await client.fork(source, 2, replace={"trail": ["edited"]})
    assert api.result(id)["status"] == "completed"
    last = api.get(path_of(id))["steps"][-1]["index"]
    state = api.get(path_of(id, f"/steps/{last}"))["state"]
    assert [(write["key"], write["value"]) for write in state] == [("n", 1), ("trail", ["edited"])]


@dataclass(frozen=True)
class Seat:
    row: int


def test_a_write_that_only_the_app_can_read_is_left_out():
    step = {"seq": 1, "node": "a", "send": None, "writes": encode([["taken", {Seat(1): "ada"}]])}
    assert [write.key for write in _content(step, [], (), []).writes] == ["omitted"]


def test_jobs_are_searched_filtered_and_paged(api):
    for number in range(3):
        api.run(id=f"page-{number}", thread="Pages", **steps(f"100%_\0 Zürich {number}"))
    api.run(
        id="page-failed", metadata={"team": "pages"}, **steps({"name": "x", "raise": "ValueError"})
    )
    api.cluster.produce({"id": "page-escaped", "objective": "Fly to Zürich"})  # as \u00fc
    api.result("page-escaped")

    assert ids(api, search="zürich") == ["page-escaped", "page-2", "page-1", "page-0"]
    assert ids(api, search="ZüRICH", agent="default") == ["page-escaped"]
    assert ids(api, search="pages", status="failed") == ["page-failed"]
    assert (len(ids(api, search="100%_")), ids(api, search="1%0")) == (3, [])
    assert ids(api, search="page-1") == ["page-1"]
    first = api.get("jobs", thread="Pages", graph="script", limit=2)
    api.run(thread="Pages", **steps("a later one"))
    rest = api.get("jobs", thread="Pages", limit=2, cursor=first["next"])
    assert [job["id"] for job in first["jobs"] + rest["jobs"]] == ["page-2", "page-1", "page-0"]
    assert rest["next"] is None


def test_a_search_goes_on_past_the_jobs_that_one_request_reads(api):
    api.run(id="long-ago", **steps("a needle"))
    api.cluster.sql("SELECT setval(pg_get_serial_sequence('jobs', 'arrival'), 40000)")
    api.run(**steps("hay"))
    first = api.get("jobs", search="needle")
    assert first["jobs"] == []
    assert ids(api, search="needle", cursor=first["next"]) == ids(api, search="long-ago")
    assert ids(api, search="long-ago") == ["long-ago"]


async def test_no_route_shows_a_context_or_a_secret(api):
    context = {"customer": "only-in-the-context"}
    api.run(id="secretive", objective=objective([("repeat", {"text": KEY})]), context=context)
    api.run(id="secretive-2", context=context, **steps({"name": KEY, "password": "hunter2"}))
    api.cluster.produce(
        {"id": "secretive-3", "objectve": KEY, "context": context},
        b'{"id": "secretive-4", "context": {"customer": "only-in-the-context"',
        json.dumps({"context": context}).encode("utf-16"),
        {"payload": {"id": "enveloped", "context": context}},
        {"jobs": [{"id": "listed", "Context": context}]},
        {"key": "k", "value": {"id": "recorded", "context": context}},
        {"Body": json.dumps({"id": "quoted", "context": context})},
        {"id": "shouted", "CONTEXT": context},
        {"id": "secretive-5", "contxt": context},
    )
    await eventually(lambda: letter_of(api, "secretive-5"))

    paths = ["jobs", "dead-letters"]
    for id in ("secretive", "secretive-2"):
        indexes = [0, *(step["index"] for step in api.get(path_of(id))["steps"])]
        paths += [path_of(id, rest) for rest in ("", "/events", *(f"/steps/{i}" for i in indexes))]
    paths += [f"dead-letters/{x['letter_id']}" for x in api.get("dead-letters")["letters"]]
    everything = "".join(api.http.get(path).raise_for_status().text for path in paths)
    assert "sk-[redacted]" in everything
    assert [s for s in (KEY, "hunter2", "only-in-the-context") if s in everything] == []
    assert ids(api, search="only-in-the-context") == []


async def test_a_message_is_cut_at_a_wrapped_context_and_not_at_one_in_its_own_data(api):
    own = {"id": "own-data", "grph": "script", "input": {"context": "a passage"}}
    api.cluster.produce({"id": "wrapped", "job": {"context": {"user": "ada"}}}, own)
    await eventually(lambda: letter_of(api, "own-data"))

    def opened(id):
        letter = api.get(f"dead-letters/{letter_of(api, id)['letter_id']}")
        return letter["message"], letter["has_context"], letter["is_whole"]

    assert opened("wrapped") == ('{"id":"wrapped","job":{"', True, False)
    assert opened("own-data") == (own, False, True)


async def test_a_corrected_message_keeps_the_context_that_was_not_shown(api):
    api.cluster.produce({"id": "typo", "objectve": "Hello", "context": {"user": "ada"}})
    path = f"dead-letters/{(await eventually(lambda: letter_of(api, 'typo')))['letter_id']}"
    opened = api.get(path)
    assert (opened["message"], opened["has_context"]) == ({"id": "typo", "objectve": "Hello"}, True)
    assert refusal(api.http.post(f"{path}/redrive")) == (422, "invalid")
    masked = {"id": "typo", "objective": "[redacted]"}
    assert refusal(api.http.post(f"{path}/redrive", json=masked)) == (422, "invalid")

    api.post(f"{path}/redrive", id="typo", objective="Hello")

    assert api.result("typo")["status"] == "completed"
    [(request,)] = api.cluster.sql("SELECT request FROM jobs WHERE id = 'typo'")
    assert request["context"] == {"user": "ada"}
    assert letter_of(api, "typo") is None
    assert refusal(api.http.post(f"{path}/redrive")) == (409, "refused")


async def test_cancel_and_retry(api):
    id = api.submit(**steps({"name": "a", "gate": "retried"}))
    await api.stands(id, "running")
    assert refusal(api.http.get(path_of(id, "/result"))) == (409, "no_result_yet")
    assert refusal(api.http.post(path_of(id, "/retry"))) == (409, "not_failed")
    assert api.http.post(path_of(id, "/cancel")).json() == {"outcome": "applied"}
    assert api.result(id)["status"] == "cancelled"
    api.cluster.open_gate("retried")
    api.post(path_of(id, "/retry"))
    assert api.result(id)["status"] == "completed"
    assert api.post("jobs/not-yet/cancel") == {"outcome": "kept"}


def test_waits_are_paged_oldest_first(api):
    id = api.run(**steps([{"name": name, "ask": [name]} for name in "abc"]))["id"]
    seen, cursor = [], {}
    while cursor is not None:
        page = api.get("waits", limit=1, **cursor)
        seen += page["waits"]
        cursor = page["next"] and {"cursor": page["next"]}
    assert seen == api.get("waits")["waits"]
    assert sorted(wait["value"] for wait in seen if wait["job"] == id) == ["a", "b", "c"]
    assert api.get("overview")["waits"] == len(seen)


def test_events_stream_live_end_cleanly_and_resume_after_any_one(api):
    id = api.submit(**steps("a", {"name": "b", "gate": "streamed"}))
    with api.http.stream("GET", path_of(id, "/events")) as reply:
        assert reply.headers["content-type"].startswith("text/event-stream")
        arriving = frames(reply.iter_lines())
        first = next(arriving)
        api.cluster.open_gate("streamed")
        *events, end = first, *arriving
    assert [event["data"]["type"] for event in events] == ["step_start", "step_end"] * 2
    assert end == {"event": "end", "data": {"status": "completed"}}
    for place, event in enumerate(events, 1):
        again = api.http.get(path_of(id, "/events"), headers={"Last-Event-ID": event["id"]})
        if events[place:]:
            assert list(frames(again.iter_lines())) == [*events[place:], end]
    assert again.status_code == 204
    assert refusal(api.http.get("jobs/nobody/events")) == (404, "no_such_job")
    assert refusal(api.http.get(path_of(id, "/stream"))) == (409, "refused")


def test_chunks_stream_and_resume(api):
    id = api.submit(stream=["updates"], **steps("a", "b"))
    first, second, _ = frames(api.http.get(path_of(id, "/stream")).iter_lines())
    assert first["data"]["data"]["executor"]["done"] == ["a"]
    again = api.http.get(path_of(id, "/stream"), headers={"Last-Event-ID": first["id"]})
    assert next(frames(again.iter_lines())) == second


async def test_a_reader_that_goes_away_leaves_nothing_behind(api):
    id = api.submit(**steps({"name": "a", "gate": "never"}))
    with api.http.stream("GET", path_of(id, "/events")):
        assert api.metric("keryx_api_streams") == 1
    await eventually(lambda: api.metric("keryx_api_streams") == 0)
    *_, end = frames(api.http.get(path_of(id, "/events"), params={"follow": False}).iter_lines())
    assert end["event"] == "end"
    api.post(path_of(id, "/cancel"))


@pytest.mark.parametrize("id", ["a/b/events", "50% ?#&", "%2F", "ü 😀", "<b>", ".."])
def test_any_id_can_be_read(api, id):
    api.submit(id=id, **steps("a"))
    assert api.get("jobs/-", job=id)["id"] == id
    assert id == ".." or api.get(path_of(id))["id"] == id


@pytest.mark.parametrize(
    ("body", "refused"),
    [
        (b'{"objective": "' + b"x" * 2**20 + b'"}', (413, "too_large")),
        (b'{"graph": "g", "input": ' + b"[" * 5000 + b"]" * 5000 + b"}", (422, "too_deep")),
        (b'{"objective": "\\ud800"}', (422, "not_json")),
        (b'{"objective": "\xff"}', (422, "not_json")),
        (b'{"graph": "g", "input": ' + b"9" * 5000 + b"}", (422, "not_json")),
        (b'{"graph": "g", "input": 1e999}', (422, "invalid")),
        (b'{"objective": "x", "budget": {"steps": 99999999999999999999}}', (422, "invalid")),
        (b'{"id": "a\\u0000", "objective": "x"}', (422, "invalid")),
        (b'{"type": "cancel", "id": "a"}', (422, "invalid")),
        (b"[]", (422, "invalid")),
        (b"", (422, "invalid")),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_body_is_refused_with_its_cause(api, body, refused):
    assert refusal(api.http.post("jobs", content=body, headers=JSON)) == refused
    assert refusal(api.http.post("jobs", content=iter([body]), headers=JSON)) == refused


def test_odd_requests_get_the_same_shape_of_error(api):
    huge = "9" * 30
    for path in (
        *("jobs/%00", "jobs/%ff", "jobs/%ed%a0%80", "jobs?search=%00", "jobs?thread=%00"),
        *(f"jobs?cursor={huge}", f"dead-letters/{huge}", f"jobs/a/steps/{huge}", "waits?cursor=1"),
    ):
        assert refusal(api.http.get(path)) == (422, "invalid"), path
    assert refusal(api.http.get("nothing")) == (404, "no_such_route")
    assert refusal(api.http.get(f"{api.url}/console/..%2Fapp.py")) == (404, "no_such_route")
    assert refusal(api.http.delete("jobs")) == (405, "wrong_method")
    with_mark = b'\xef\xbb\xbf{"graph": "loop",\r\n"input": {"n": 0}}'
    assert api.http.post("jobs", content=with_mark, headers=JSON).status_code == 202


async def test_a_low_score_is_overruled_and_never_redriven(api):
    id = api.run(objective=objective([("lookup", {}), ("repeat", {}), ("nothing", {})]))["id"]
    async with api.cluster.client() as client:
        await client.request_scores([id])
    letter = await eventually(lambda: letter_of(api, id))
    assert letter in api.get("dead-letters", kind="low_score")["letters"]
    assert letter not in api.get("dead-letters", kind="failed_job")["letters"]
    assert refusal(api.http.post(f"dead-letters/{letter['letter_id']}/redrive"))[0] == 409

    api.post(path_of(id, "/overrule"), harvest=True, by="grace")

    score = api.get(path_of(id))["score"]
    assert (score["harvested"], score["overrule"]["by"]) == (True, "grace")
    assert score["tool_precision"]["value"] == pytest.approx(0.4)
    assert id in [one["job_id"] for one in api.get("scores", harvested=True)["scores"]]
    assert api.get("jobs", search=id)["jobs"][0]["score"] == score["overall"]
    assert api.get("scores/summary")["agents"][0]["harvested"] >= 1


def test_workers_and_backlog(api):
    assert api.get("workers")["workers"][0]["alive"]
    backlog = api.get("backlog")
    assert {role["role"]: role["workers"] for role in backlog["roles"]} == dict.fromkeys(
        ("evaluator", "executor", "planner", "tool"), 1
    )
    assert {row["target"]: row["max_active"] for row in backlog["targets"]}["agent:narrow"] == 1


# Why a job is stuck, with real workers. test_standing.py has the rest.


async def test_a_queued_job_says_what_it_is_behind(api):
    held = objective([("lookup", {"name": "a", "gate": "queue"})])
    first = api.submit(agent="narrow", thread="t", objective=held)
    await api.cluster.reaches(first, "lookup a")
    mate = api.submit(agent="narrow", thread="t", objective="Next")
    other = api.submit(agent="narrow", objective="Other")

    assert (await api.stands(mate, "thread"))["other_job"] == first
    assert (await api.stands(other, "max_active"))["sentence"] == (
        "Queued behind max_active, with 1 job ahead of it: the agent narrow has 1 job running."
    )
    api.cluster.open_gate("queue")


async def test_a_parent_says_where_its_child_stands(api):
    task = objective([("lookup", {"name": "a", "gate": "child"})])
    id = api.submit(objective=objective([("delegate_to_clerk", {"task": task})]))
    child = (await api.stands(id, "child"))["other_job"]
    await api.cluster.reaches(child, "lookup a")
    assert (await api.stands(id, "child"))["sentence"].startswith(
        f"Waiting on its child job {child}: running step 3 (tool), on "
    )
    api.cluster.open_gate("child")
