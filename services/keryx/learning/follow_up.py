"""The follow-up that scores a finished agent job: one step, or more for a very long run."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from langgraph.graph import END, START, StateGraph

from keryx import metrics
from keryx.agent.profile import Profile
from keryx.contracts.errors import KeryxError
from keryx.contracts.scores import DIMENSIONS, Dimension, Rating
from keryx.graph.program import Program
from keryx.learning import judge, scorers
from keryx.learning.harvest import Circumstances, verdict_on
from keryx.learning.scorers import Scorer
from keryx.learning.scoring import rating_of, state_validity, tool_precision
from keryx.learning.settings import ScoreSettings
from keryx.learning.subject import Subject, read_subject
from keryx.learning.turns import turns
from keryx.runtime import DeferSignal, StepError, current_step
from keryx.store import scoring as store

_PARTS_A_STEP = 20  # what a crash can cost
_MOST_STEPS = 1_000_000


class State(TypedDict, total=False):
    job: str
    sequence: int  # of the result that is being scored
    reading: judge.Reading | None  # set while there is more to read
    by_embedded: bool


class Judgement(NamedTuple):
    verdict: tuple[Dimension, Dimension] | str  # or why there is none
    model: str | None
    by_embedded: bool = False


class Scoring(Program):
    """`is_held` offers it without any being started, so that they queue for another worker."""

    def __init__(
        self,
        profile: Profile,
        own_scorers: Sequence[Scorer],
        settings: ScoreSettings,
        is_held: bool = False,
    ) -> None:
        self._profile, self._scorers, self._settings = profile, own_scorers, settings
        graph: StateGraph[State, None, State, State] = StateGraph(State)
        graph.add_node("score", self._score, metadata={"role": "evaluator"})
        graph.add_edge(START, "score")
        graph.add_conditional_edges("score", _onward, ["score", END])
        super().__init__(
            f"score:agent:{profile.name}",
            graph.compile().with_config(recursion_limit=_MOST_STEPS),
            max_active=0 if is_held else settings.max_active,
        )
        self.offer = self.offer.model_copy(update={"share": settings.sample})

    async def _score(self, state: State) -> State:
        step = current_step()
        # The judge's prompts would be a second copy of the run, and could outlive it.
        step.settings = step.settings.model_copy(update={"record_prompts": False})
        with turns().slot():
            subject = await read_subject(step.rows, state["job"])
            sequence = subject and subject.ending.sequence
            if subject is None or state.get("sequence", sequence) != sequence:
                return {"reading": None}  # if it was retried, its next end is scored
            found = await self._judge(subject, state)
            if not isinstance(found, Judgement):
                return found
            await self._conclude(subject, found)
        return {"reading": None}

    async def _judge(self, subject: Subject, state: State) -> Judgement | State:
        """Or how far it has come, for the next step to go on from."""
        step, model, parts = current_step(), None, 0
        by_embedded = state.get("by_embedded", False)
        try:
            record = await asyncio.to_thread(subject.record, self._profile.instructions)
            reading = state.get("reading") or judge.unread(record, self._settings)
            # The job's own comes last, so that jobs on different models have the same judge.
            usual = (self._profile.own_model, step.settings.model)
            model = await judge.chosen_model(*usual, subject.ending.request.get("model"))
            while reading["position"] < len(record.text) and parts < _PARTS_A_STEP:
                async with turns().at_the_model:
                    further = await judge.read_on(record, reading, model)
                by_embedded |= await _any_reply_was_embedded(step.events, model)
                reading, parts = further, parts + 1
        except (KeryxError, DeferSignal) as trouble:
            may_pass = isinstance(trouble, StepError) and trouble.retryable
            if not (isinstance(trouble, DeferSignal) or (may_pass and not step.is_last_attempt)):
                return Judgement(str(trouble), model)
            if not parts:
                raise
        if reading["position"] == len(record.text):
            return Judgement(judge.judged(reading), model, by_embedded)
        return {"sequence": subject.ending.sequence, "reading": reading, "by_embedded": by_embedded}

    async def _conclude(self, subject: Subject, judgement: Judgement) -> None:
        step, ending, settings = current_step(), subject.ending, self._settings
        state = state_validity(subject.events, completed=ending.error is None)
        tools = tool_precision(subject.events)
        rating = rating_of(state, tools, judgement.verdict, judgement.model, settings)
        results = [
            await scorers.apply(scorer, subject.run(self._profile.name), settings)
            for scorer in self._scorers
        ]
        run = Circumstances(
            ending.error is None, ending.is_an_experiment, judgement.by_embedded, subject.findings
        )
        verdict = verdict_on(rating, results, run, settings)
        outcome = "unscored" if rating.overall is None else verdict.outcome
        stored = await store.keep(
            step.rows, subject.id, ending.sequence, step.job.id, rating, results, *verdict
        )
        if stored == "kept":
            raise StepError("judge_failed", f"The earlier score stands. {rating.unscored}")
        if stored != "stale":  # numbers in the detail are also attributes of the step's span
            shown = _values(rating) | {"job": subject.id, "harvested": not verdict.why_not}
            step.detail.update({f"score.{name}": value for name, value in shown.items()})
        if stored == "stored":
            metrics.count_score(f"agent:{self._profile.name}", outcome, _values(rating))


def reconfigured(
    programs: Mapping[str, Program], settings: ScoreSettings, *, is_held: bool = False
) -> dict[str, Program]:
    """The programs, with those that score made anew."""
    return {
        target: Scoring(one._profile, one._scorers, settings, is_held)
        if isinstance(one, Scoring)
        else one
        for target, one in programs.items()
    }


async def _onward(state: State) -> str:
    return "score" if state.get("reading") else END


async def _any_reply_was_embedded(events: Sequence[Mapping[str, Any]], model: str) -> bool:
    """The gateway may have fallen back on another model than the one that was asked."""
    replies = (e for e in events if e["type"] == "llm_response" and e["status"] == "success")
    names = {reply.get("route") or model for reply in replies}
    return any([await judge.is_embedded(name) for name in names])


def _values(rating: Rating) -> dict[str, float]:
    found: dict[str, float] = {
        name: one.value for name in DIMENSIONS if (one := getattr(rating, name))
    }
    return found if rating.overall is None else {"overall": rating.overall} | found
