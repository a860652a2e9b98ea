"""Whether a run is fit to train on, with no person's word for it."""

from collections.abc import Sequence
from typing import NamedTuple

from keryx.contracts.scores import Rating, ScorerResult
from keryx.learning.settings import ScoreSettings


class Circumstances(NamedTuple):
    has_completed: bool = True
    is_an_experiment: bool = False  # whoever made it looks at its score
    judge_is_embedded: bool = False
    findings: Sequence[str] = ()  # the guard's detectors that found something


class Verdict(NamedTuple):
    why_not: list[str]  # none: it is harvested
    shortfalls: list[str]  # those of them for which it is dead-lettered

    @property
    def outcome(self) -> str:
        return "low_score" if self.shortfalls else "held_back" if self.why_not else "harvested"


def verdict_on(
    rating: Rating, scorers: Sequence[ScorerResult], run: Circumstances, settings: ScoreSettings
) -> Verdict:
    if not run.has_completed:  # it has a dead letter already
        return Verdict(["The job failed."], [])
    shortfalls = _shortfalls(rating, settings)
    why_not = ["It is unscored."] if rating.overall is None else list(shortfalls)
    why_not += [f"It did not pass the scorer {s.name}." for s in scorers if s.passed is False]
    if run.findings:
        why_not.append(f"The guard had a finding: {', '.join(run.findings)}.")
    if run.is_an_experiment:
        return Verdict([*why_not, "It is a fork, a replay or a case of an evaluation."], [])
    is_trusted = not run.judge_is_embedded if settings.trust_judge is None else settings.trust_judge
    if not is_trusted and not any(result.passed for result in scorers):
        who = "The embedded model's" if run.judge_is_embedded else "The judge's"
        why_not.append(f"{who} word alone does not harvest a run, and it passed no scorer.")
    return Verdict(why_not, shortfalls)


def _shortfalls(rating: Rating, settings: ScoreSettings) -> list[str]:
    if rating.overall is None or not (rating.plan_coherence and rating.factual_grounding):
        return []
    marks = (
        ("Overall", rating.overall, settings.harvest_overall),
        ("Plan coherence", rating.plan_coherence.value, settings.harvest_judged),
        ("Factual grounding", rating.factual_grounding.value, settings.harvest_judged),
    )
    return [
        f"{name} is {value:g}, under {least:g}." for name, value, least in marks if value < least
    ]
