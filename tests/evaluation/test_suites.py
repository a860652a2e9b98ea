import pytest

from keryx.contracts.errors import UsageError
from keryx.evaluation.suite import MOST_CASES, Case, read_suite
from keryx.settings import Settings
from tests.evaluation.support import write_suite


@pytest.mark.parametrize(
    ("fields", "right", "wrong"),
    [
        (
            {"expected": 18},
            ["18", "9 * 2 = $18.00.", "3-18"],
            ["180", "18 less 2 is 16", "-18", ""],
        ),
        ({"expected": "70,000"}, ["70000", "$70,000.", "7e4"], ["70", "70,0001"]),
        ({"expected": -0.5}, ["-.5", "It is \N{MINUS SIGN}0.50", "-$0.5"], ["0.5"]),
        ({"expected": 0.3}, ["0.30000000000000004"], ["0.3001"]),
        ({"expected": 10**20}, [str(10**20)], [str(10**20 + 1)]),
        ({"expected": 3.14, "tolerance": 0.01}, ["3.15", "3.1416"], ["3.16"]),
        ({"expected": "No"}, ["no.", "The answer is **NO**"], ["I know", "Not so"]),
        ({"expected": "New  York"}, ["in new\nyork"], ["New Yorker"]),
        ({"expected": "東京"}, ["首都は東京です"], ["京都"]),
        ({"expected": "Paris", "match": "exact"}, [" paris\n"], ["Paris, France"]),
        ({"expected": "7", "match": "contains"}, ["Order 7 costs 12"], ["Order 17"]),
        ({"expected": r"^R-\d+$", "match": "regex"}, ["R-12"], ["r-12", "R-"]),
        ({"expected": {"a": [1], "b": True}}, [{"b": True, "a": [1.0]}], [{"a": [1], "b": 1}, "{"]),
        ({"expected": False}, ["false", False], [0, "true"]),
    ],
)
def test_an_answer_is_matched_as_its_case_says(fields, right, wrong):
    case = Case(objective="Well?", **fields)
    assert [answer for answer in (*right, *wrong) if case.is_met_by(answer)] == right


def test_a_suite_is_read_as_people_save_it(tmp_path):
    clean = write_suite(tmp_path / "clean.jsonl", 1, {"id": 7, "objective": "é", "expected": "é"})
    saved = tmp_path / "saved.jsonl"
    saved.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n \r\n").strip())
    assert read_suite(str(saved), Settings()) == read_suite(str(clean), Settings())

    saved.write_text(clean.read_text(), "utf-16")
    with pytest.raises(UsageError, match="line 1: This is not UTF-8"):
        read_suite(str(saved), Settings())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"objective": "x"}', "expected: Field required"),
        ('{"objective": " ", "expected": 1}', "objective: it is blank"),
        ('{"objective": "x", "expected": " "}', "expected: it is blank"),
        ('{"question": "x", "expected": 1}', "Did you mean 'objective'"),
        ('{"objective": "x", "expected": "(", "match": "regex"}', "not a regular expression"),
        ('{"objective": "x", "expected": "y", "match": "number"}', "not a number"),
        ('{"objective": "x", "expected": "y", "tolerance": 1}', "only for"),
        ('{"objective": "x", "expected": NaN}', "not JSON"),
        ('{"objective": "\\ud800", "expected": 1}', "not JSON"),
        ('{"objective": "x", "expected": 1', "ends in the middle"),
        ('{"objective": "Double 1", "expected": 3}', "Line 1 is the same case"),
        ('{"objective": "Double 1", "expected": 2, "agent": "a"}', "Give each an id"),
        ('{"session_id": "s", "type": "error"}', "--traces"),
        ("[1]", "one JSON object"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, line, words):
    path = write_suite(tmp_path / "suite.jsonl", 1)
    path.write_text(path.read_text() + line)
    with pytest.raises(UsageError, match="line 2: ") as refusal:
        read_suite(str(path), Settings())
    assert words in str(refusal.value)


def test_a_suite_has_at_least_one_case_and_not_too_many(tmp_path):
    for cases, words in (((), "has no case"), (range(MOST_CASES + 1), "more than 10,000")):
        with pytest.raises(UsageError, match=words):
            read_suite(str(write_suite(tmp_path / "suite.jsonl", *cases)), Settings())
    with pytest.raises(UsageError, match="too large"):
        read_suite(str(write_suite(tmp_path / "suite.jsonl", 1)), Settings(max_job_bytes=10))


def test_a_case_keeps_its_key_when_its_credentials_change():
    one, other = (Case(objective="x", expected=1, context={"token": t}) for t in "ab")
    assert one.key == other.key != Case(objective="x", expected=2).key
