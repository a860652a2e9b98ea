"""`keryx diff` on files, which needs no server."""

import json
import uuid

import pytest

from keryx.cli.diffing import compare_sets
from keryx.contracts.errors import UsageError


def step(job, index, output, *, tool="price", superstep=None, attempt=1, of=None, **arguments):
    about = {"tool_name": tool, "tool_args": arguments, "tool_call_id": uuid.uuid4().hex}
    start = {"node": "tool", "attempt": attempt, "worker": job, "superstep": superstep}
    events = [
        {"type": "step_start", **start},
        {"type": "tool_call", **about},
        {"type": "tool_result", **about, "tool_output": output, "status": "success"},
        {"type": "step_end", "outcome": "done", "detail": of and {"rerun": {"of": of}}},
    ]
    return [
        {"session_id": job, "step_index": index, "event_id": uuid.uuid4().hex, **event}
        for event in events
    ]


def lines(*steps):
    return "".join(f"{json.dumps(event)}\n" for events in steps for event in events)


@pytest.fixture
def diff(tmp_path, capsys):
    def run(a, b, as_json=True):
        for name, text in (("a.jsonl", a), ("b.jsonl", b)):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        status = compare_sets(str(tmp_path / "a.jsonl"), str(tmp_path / "b.jsonl"), as_json)
        printed = capsys.readouterr().out
        return status, json.loads(printed) if as_json else printed

    return run


def test_ids_retries_repeats_and_the_order_of_siblings_are_no_difference(diff):
    a = lines(
        step("job-a", 1, "for job-a", superstep=1, item="tea"),
        step("job-a", 2, "2", superstep=1, item="jam"),
    )
    twice = step("job-b", 2, "for job-b", superstep=1, item="tea")
    b = lines(
        step("job-b", 1, "timed out", superstep=1, item="jam"),
        twice,
        step("job-b", 1, "2", superstep=1, attempt=2, item="jam"),
        twice,
    )
    assert diff(a, b)[0] == 0
    assert diff(a, "\ufeff" + b.replace("\n", "\r\n\r\n").rstrip())[0] == 0


def test_the_first_step_that_differs_is_named_with_both_sides(diff):
    a = lines(step("a", 1, "same"), step("a", 2, "5", item="tea"), step("a", 3, "x"))
    b = lines(step("b", 1, "same"), step("b", 2, "\x1b[2J6", item="tea"))
    status, printed = diff(a, b, as_json=False)
    assert status == 1
    assert printed.splitlines()[:3] == [
        'The runs part at step 2, price(item="tea"), in tools[0].output:',
        "  a  5",
        "  b  \\x1b[2J6",
    ]
    [pair] = diff(a, a[: len(lines(step("a", 1, "same")))])[1]["pairs"]
    assert (pair["parting"]["a"]["step"], pair["parting"]["b"]["step"]) == (2, None)


def test_a_secret_that_differs_is_not_shown(diff):
    a, b = (lines(step(job, 1, "ok", password=f"hunter-{job}")) for job in "ab")
    status, printed = diff(a, b, as_json=False)
    assert (status, "hunter" in printed) == (1, False)


def test_sets_are_paired_by_their_sources(diff):
    a = lines(step("one", 1, "1"), step("two", 1, "2"), step("three", 1, "3"))
    b = lines(step("r2", 1, "two", of="two"), step("r1", 1, "1", of="one"))
    status, report = diff(a, b)
    assert [(p["a"]["id"], p["b"]["id"], p["same"]) for p in report["pairs"]] == [
        ("one", "r1", True),
        ("two", "r2", False),
    ]
    assert (status, report["only_in_a"]) == (1, ["three"])
    assert "2 pairs: 1 the same, 1 different." in diff(a, b, as_json=False)[1]


def test_folders_are_paired_by_their_files_names(tmp_path):
    for side in "ab":
        (tmp_path / side).mkdir()
        for case in ("tea", "jam"):
            (tmp_path / side / f"{case}.jsonl").write_text(lines(step(uuid.uuid4().hex, 1, case)))
    assert compare_sets(str(tmp_path / "a"), str(tmp_path / "b"), True) == 0


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "holds no events"),
        ('\n{"type": "step_start"', "line 2: The line ends in the middle"),
        ('{"type": "step_start"}', 'no "session_id"'),
        (lines(step("a", 1, "1")).encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_whole_is_wrong_use(diff, text, why):
    with pytest.raises(UsageError, match=why):
        diff(lines(step("a", 1, "1")), text)
