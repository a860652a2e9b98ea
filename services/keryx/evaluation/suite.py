"""A suite: objectives with their expected answers, one a line."""

import hashlib
import json
import re
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from keryx.contracts.encoding import clip
from keryx.contracts.errors import UsageError, did_you_mean
from keryx.contracts.messages import Inbound, Name
from keryx.contracts.parsing import read_json
from keryx.evaluation.matching import Match, as_number, matches, usual_match
from keryx.guard.lines import numbered_lines, opened, parsed
from keryx.settings import Settings

MOST_CASES = 10_000
_MOST_PROBLEMS = 5
# What other tools call these, which is too far from our names for a spelling hint.
_ELSEWHERE = dict.fromkeys(("question", "input", "prompt", "task"), "objective") | dict.fromkeys(
    ("answer", "output", "target", "ideal", "reference"), "expected"
)


class Case(Inbound):
    id: Name | None = None
    objective: Annotated[str, Field(pattern=r"\S")]
    expected: Any
    match: Match | None = None
    tolerance: float | None = Field(None, ge=0)
    agent: Name | None = None
    context: dict[str, Any] = Field({})
    memory_namespace: Name | None = None

    @field_validator("id", mode="before")
    @classmethod
    def _may_be_a_number(cls, id: Any) -> Any:
        return str(id) if type(id) is int else id

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if isinstance(self.expected, str) and not self.expected.strip():
            raise ValueError("expected: it is blank")
        if self.how == "number" and as_number(self.expected) is None:
            raise ValueError("expected: it is not a number, which its match needs")
        if self.how != "number" and self.tolerance is not None:
            raise ValueError('tolerance: it is only for "match": "number"')
        if self.how == "regex":
            try:
                re.compile(self.expected)
            except (re.error, TypeError, OverflowError, RecursionError) as error:
                raise ValueError(f"expected: it is not a regular expression: {error}") from None
        return self

    @property
    def how(self) -> Match:
        return self.match or usual_match(self.expected)

    @property
    def key(self) -> str:
        """Pairs its outcomes across runs. A context may hold credentials, so it has no part."""
        return _digest(self.id, self.objective, self.expected, self.how, self.tolerance)

    def is_met_by(self, answer: Any) -> bool:
        return matches(answer, self.expected, self.how, self.tolerance)


def read_suite(path: str, settings: Settings) -> list[Case]:
    """Raises UsageError, naming the first few bad lines."""
    name = "stdin" if path == "-" else path
    cases: list[Case] = []
    problems: list[str] = []
    first_lines: dict[tuple[str, str], int] = {}
    try:
        for number, line in numbered_lines(opened(path)):
            try:
                cases.append(case := _case(line, settings))
                _refuse_repeat(case, number, first_lines)
            except UsageError as error:
                problems.append(f"{name}, line {number}: {error}")
            if len(problems) >= _MOST_PROBLEMS:
                break
            if len(cases) > MOST_CASES:
                raise UsageError(f"{name} has more than {MOST_CASES:,} cases. Split it.")
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
    if problems:
        raise UsageError(" ".join(problems))
    if not cases:
        raise UsageError(f'{name} has no case. A line is like {{"objective": …, "expected": …}}.')
    return cases


def _case(line: str, settings: Settings) -> Case:
    fields = parsed(line)
    if not isinstance(fields, dict):
        raise UsageError("Each line must be one JSON object, with an objective and its expected.")
    if "session_id" in fields or "messages" in fields or "traj" in fields:
        raise UsageError("This looks like a trace. Score it with `keryx eval --traces FILE`.")
    raw = line.lstrip("\ufeff").encode()
    fields = read_json(raw, max_bytes=settings.max_job_bytes, max_nesting=settings.max_nesting)
    try:
        return Case.model_validate(fields)
    except ValidationError as error:
        # A mistyped field is also a missing one, and the mistyped one says more.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise UsageError(_in_words(problem)) from None


def _in_words(problem: ErrorDetails) -> str:
    field = clip(".".join(map(str, problem["loc"])), 80)
    if problem["type"] == "extra_forbidden":
        hint = did_you_mean(_ELSEWHERE.get(field.lower(), field.lower()), Case.model_fields)
        return (
            f"{field!r} is not a field.{hint or ' Fields: ' + ', '.join(Case.model_fields) + '.'}"
        )
    if problem["type"] == "string_pattern_mismatch":
        return f"{field}: it is blank."
    words = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {words}." if field else f"{words}."


def _refuse_repeat(case: Case, number: int, first_lines: dict[tuple[str, str], int]) -> None:
    """A case that counted twice would make a difference look surer than it is."""
    marks = {
        "is the same case. Leave one out": _digest(
            case.objective, case.agent, case.context, case.memory_namespace
        ),
        "has the same id": case.id,
        "has the same objective and answer. Give each an id": case.key,
    }
    for words, mark in marks.items():
        if mark and (first := first_lines.setdefault((words, mark), number)) != number:
            raise UsageError(f"Line {first} {words}.")


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
