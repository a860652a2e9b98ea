"""The model judge. It reads a run in as many parts as its context makes necessary."""

from typing import Annotated, Any, TypedDict

from pydantic import BaseModel, BeforeValidator, Field

from keryx.agent.prompting import conversation, excerpt, tokens_in
from keryx.contracts.encoding import whole_characters
from keryx.contracts.scores import Dimension
from keryx.learning.evidence import line
from keryx.learning.record import Record, inert, part_at, prompt
from keryx.learning.settings import ScoreSettings
from keryx.models import ask_for, context_of
from keryx.models.server import server_for
from keryx.runtime import StepError, current_step

PURPOSE = "score"
_LARGEST_PART = 64_000  # tokens; models overlook much of a longer prompt
_SMALLEST_PART = 200
_SCHEMA_TOKENS = 200  # the reply's schema is added to the prompt
_MOST_REASONS = 5


def _is_a_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number from 0 to 1")
    return value


Mark = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), BeforeValidator(_is_a_number)]
# The limit stops a small model from running on; a longer reason is no reason to ask again.
Reason = Annotated[str, Field(json_schema_extra={"maxLength": 300})]


class Grade(BaseModel):
    # Each reason comes first, so that the model has given it before it scores.
    plan_reason: Reason = ""
    plan_coherence: Mark
    facts_reason: Reason = ""
    factual_grounding: Mark


class _Notes(BaseModel):
    notes: Annotated[str, Field(json_schema_extra={"maxLength": 1500})] = ""


class PartGrade(Grade, _Notes):
    pass


class Reading(TypedDict):
    """How far the judge has come."""

    position: int
    parts: int
    notes: str
    # The lowest marks so far, each as its value, its part and its reason.
    plan_coherence: list[tuple[float, int, str]]
    factual_grounding: list[tuple[float, int, str]]


def unread(record: Record, settings: ScoreSettings) -> Reading:
    """Raises StepError if the run cannot be judged."""
    if not record.text:
        raise StepError("nothing_to_judge", "The run holds no text to judge.")
    if len(record.text) > settings.max_characters:
        raise StepError(
            "run_too_long",
            f"The run has {len(record.text):,} characters, and KERYX_SCORE_MAX_CHARACTERS is "
            f"{settings.max_characters:,}.",
        )
    return Reading(position=0, parts=0, notes="", plan_coherence=[], factual_grounding=[])


async def chosen_model(*preferred: str | None) -> str:
    settings = current_step().settings
    named = next(filter(None, (settings.judge_model, *preferred)), None)
    return named or await server_for(settings).only_model()


async def is_embedded(model: str) -> bool:
    """The embedded server says so in its list of models, as does the gateway for a route to it."""
    server = server_for(current_step().settings)
    try:
        entry = await server.listed(model)
        entries = [entry] if entry else await server.models()  # the embedded one takes any name
    except StepError as error:
        if error.retryable:
            raise
        return False  # both of those do list their models
    return any(entry.get("embedded") is True for entry in entries)


async def read_on(record: Record, reading: Reading, model: str) -> Reading:
    """One more part, for the running step. Raises StepError or a StepSignal."""
    step = current_step()
    context = step.context_tokens = await context_of(model)
    for_the_reply = max(context // 4, step.settings.model_max_tokens or 0)
    fixed = tokens_in(prompt("system")) + _SCHEMA_TOKENS
    room = max(min(context - for_the_reply, _LARGEST_PART) - fixed, _SMALLEST_PART)
    start, number = reading["position"], reading["parts"] + 1
    text = part_at(record.text, start, room)
    if len(text) == len(record.text):
        question, is_last = prompt("whole", text=text), True
    else:
        frame = {
            "objective": excerpt(record.objective, room // 12) or "(none given)",
            "ending": excerpt(record.ending, room // 12),
            "notes": excerpt(inert(reading["notes"]), room // 6) or "(none)",
            "number": number,
        }
        room -= tokens_in(prompt("part", **frame, text="", task=prompt("more_to_come")))
        text = part_at(record.text, start, max(room, _SMALLEST_PART))
        is_last = start + len(text) == len(record.text)
        indent = "  " if start and record.text[start - 1] != "\n" else ""  # it is in mid-entry
        task = prompt("last_part" if is_last else "more_to_come")
        question = prompt("part", **frame, text=indent + text.rstrip("\n"), task=task)
    messages = conversation([prompt("system")], [question])
    grade = await ask_for(Grade if is_last else PartGrade, messages, purpose=PURPOSE, model=model)
    return Reading(
        position=start + len(text),
        parts=number,
        notes=whole_characters(getattr(grade, "notes", "")) or reading["notes"],
        plan_coherence=_lowest(
            reading["plan_coherence"], grade.plan_coherence, number, grade.plan_reason
        ),
        factual_grounding=_lowest(
            reading["factual_grounding"], grade.factual_grounding, number, grade.facts_reason
        ),
    )


def judged(reading: Reading) -> tuple[Dimension, Dimension]:
    """Plan coherence and factual grounding. A run is as good as its worst part."""

    def dimension(marks: list[tuple[float, int, str]]) -> Dimension:
        parts = reading["parts"]
        evidence = [
            reason if parts == 1 else f"Part {number} of {parts}, {value:g}: {reason}"
            for value, number, reason in marks
        ]
        return Dimension(value=marks[0][0], evidence=evidence)

    return dimension(reading["plan_coherence"]), dimension(reading["factual_grounding"])


def _lowest(
    marks: list[tuple[float, int, str]], value: float, number: int, reason: str
) -> list[tuple[float, int, str]]:
    new = (value, number, line(reason, 500) or "The judge gave no reason.")
    return sorted([*marks, new], key=lambda mark: (mark[0], -mark[1]))[:_MOST_REASONS]
