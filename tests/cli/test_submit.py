import json

from tests.cli.commands import new_id
from tests.support.script import objective, steps


def lines(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


async def test_a_file_is_read_as_people_save_it(fleet, client, tmp_path):
    id, text = new_id(), "één\u2028two\x85three"
    first = json.dumps({"id": id, "objective": text}, ensure_ascii=False)
    file = tmp_path / "jobs.jsonl"
    file.write_bytes(f'\ufeff{first}\r\n\r\n  \r\n{{"objective": "no id"}}'.encode())
    given, made_up = fleet.keryx("submit", file).stdout.split()
    assert given == id
    for each in (given, made_up):
        await client.wait(each)
    assert (await client.job(given)).objective == text
    assert (await client.job(made_up)).objective == "no id"


def test_every_bad_line_is_named_and_nothing_is_sent(shell):
    bad = {
        b"{not json": "not JSON",
        b'{"objectiv": "x"}': "Did you mean 'objective'?",
        b'{"type": "cancel", "id": "a"}': "keryx cancel",
        b'{"objective": "' + b"x" * 3 * 2**20 + b'"}': "too large",
        b'{"objective": "caf\xe9"}': "UTF-8",
        b'{"id": "a", "objective": "other"}': "Line 1 has the id a",
    }
    (shell.folder / "jobs").write_bytes(b"\n".join([b'{"id": "a", "objective": "x"}', b"", *bad]))
    done = shell.keryx("submit", "jobs")
    *problems, verdict = done.stderr.splitlines()
    assert done.returncode == 2
    assert verdict.startswith("Nothing was sent, because of 6 bad lines.")
    for number, (problem, cause) in enumerate(zip(problems, bad.values(), strict=True), 3):
        assert problem.startswith(f"line {number}: ")
        assert cause in problem
    assert not (shell.folder / ".keryx").exists()


def test_a_line_without_end_is_refused(shell):
    done = shell.keryx("submit", "/dev/zero")
    assert done.returncode == 2
    assert done.stderr.startswith("line 1: The job is too large")


def test_wait_prints_results_in_order_and_exits_by_the_worst(fleet):
    fine = {"id": new_id(), "objective": objective([("lookup", {"name": "a"})])}
    asking = {"id": new_id(), **steps({"name": "a", "ask": ["Which?"]})}
    failing = steps({"name": "a", "raise": "ValueError"})
    done = fleet.keryx("submit", "-", "--wait", stdin=lines(fine, asking))
    assert done.stdout == f"{fine['id']}\tcompleted\tfound a\n{asking['id']}\twaiting\tWhich?\n"
    assert done.returncode == 3
    done = fleet.keryx("submit", "-", "--wait", "--json", stdin=lines(asking, failing, fine))
    statuses = [json.loads(line)["status"] for line in done.stdout.splitlines()]
    assert (done.returncode, statuses) == (1, ["waiting", "failed", "completed"])
