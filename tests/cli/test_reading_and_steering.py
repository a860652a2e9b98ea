import json
import os
import subprocess

from tests.cli.commands import KERYX, new_id, only_line
from tests.support.script import objective, steps


async def test_show_tells_what_steps_and_people_decided(fleet, client):
    id = (await client.run(objective([("refund", {"to": "Ann"})]))).id
    assert f"keryx reject {id} --wait " in fleet.keryx("show", id).stdout
    assert fleet.keryx("reject", id, "--by", "Bo", "--note", "Too much").returncode == 0
    await client.wait(id)
    shown = fleet.keryx("show", id).stdout
    for part in ("1. Do what", 'calls refund(to="Ann")', "rejected by Bo: Too much", "Result"):
        assert part in shown
    assert not fleet.ledger(id, "pay Ann")


async def test_jobs_and_trace_print_json(fleet, client):
    id = (await client.run(**steps({"name": "a", "raise": "ValueError"}))).id
    listed = json.loads(fleet.keryx("jobs", "--status", "failed", "--limit", 1, "--json").stdout)
    assert [job["id"] for job in listed] == [id]
    events = [json.loads(line) for line in fleet.keryx("trace", id).stdout.splitlines()]
    assert [event["type"] for event in events] == ["step_start", "error", "step_end"]
    assert None not in [value for event in events for value in event.values()]


async def test_a_closed_pipe_is_quiet(fleet, client):
    id = (await client.run(**steps("a"))).id
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run(
            [*KERYX, "trace", id], env=fleet.env, stdout=pipe, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (141, b"")


async def test_resume_takes_json_or_else_text(fleet, client):
    id = (await client.run(**steps({"name": "a", "ask": ["One?", "Two?"]}))).id
    for answer in ('{"n": 1}', "dark red"):
        assert fleet.keryx("resume", id, answer).returncode == 0
        result = await client.wait(id)
    assert result.output["done"] == [[{"n": 1}, "dark red"]]


async def test_a_failed_job_is_retried_and_then_deleted(fleet, client):
    id = new_id()
    await client.run(id=id, **steps({"name": "a", "raise": "ValueError", "mended_by": id}))
    fleet.open_gate(id)
    assert fleet.keryx("retry", id).returncode == 0
    assert (await client.wait(id)).status == "completed"
    assert only_line(fleet.keryx("delete", id), 0) == f"Deleted job {id}."
    assert only_line(fleet.keryx("show", id), 1) == f"There is no job {id}."


async def test_a_cancel_is_kept_for_a_job_that_has_not_arrived(fleet, client):
    id = new_id()
    assert "kept for its arrival" in only_line(fleet.keryx("cancel", id), 0)
    assert (await client.run(id=id, **steps("a"))).status == "cancelled"


async def test_a_dead_letter_is_listed_shown_and_redriven_corrected(fleet, client):
    id = new_id()
    fleet.produce({"id": id, "objectiv": "slip"})
    number = (await fleet.topic("dlq").first(id=id))["letter_id"]
    assert id in fleet.keryx("dlq").stdout
    assert '"objectiv": "slip"' in fleet.keryx("dlq", "show", number).stdout
    corrected = json.dumps({"id": id, "objective": "mended"})
    assert fleet.keryx("dlq", "redrive", number, "-", stdin=corrected).returncode == 0
    assert (await client.wait(id)).status == "completed"
    left = json.loads(fleet.keryx("dlq", "list", "--json").stdout)
    assert number not in [letter["letter_id"] for letter in left]
