"""Sends a suite's cases through the cluster, and collects what became of each."""

import asyncio
import json
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from keryx.client import Client
from keryx.contracts.encoding import clip, dumps
from keryx.contracts.errors import KeryxError, NotFoundError, RefusedError
from keryx.contracts.messages import DEFAULT_AGENT, EVALUATION, Failure, Result, Usage
from keryx.contracts.scores import DIMENSIONS, Score
from keryx.evaluation.report import Outcome, Run
from keryx.evaluation.suite import Case
from keryx.redaction import redact
from keryx.store import ledger
from keryx.store.database import Database

_LONGEST_ANSWER = 2000  # characters, in a report
_BACKSTOP_SECONDS = 60  # past its timeout, a job whose command was killed ends by itself
_CANCELLING_SECONDS = 10


class Contender(NamedTuple):
    """What replaces each case's agent and that agent's model, if anything."""

    agent: str | None = None
    model: str | None = None

    @property
    def name(self) -> str:
        return " on ".join(filter(None, self)) or "as deployed"

    def agent_for(self, case: Case) -> str:
        return self.agent or case.agent or DEFAULT_AGENT


@dataclass(frozen=True)
class Terms:
    concurrency: int
    timeout: float
    with_scores: bool = True


class Evaluation:
    def __init__(
        self, client: Client, database: Database, terms: Terms, tell: Callable[[str], None]
    ) -> None:
        self._client = client
        self._database = database
        self._terms = terms
        self._tell = tell
        self._id = f"eval-{uuid.uuid4().hex[:12]}"
        self._open: set[str] = set()
        self._scorable: list[str] = []

    async def of(self, cases: Sequence[Case], contenders: Sequence[Contender]) -> list[Run]:
        """One contender after another, so that none is slowed by the next or by the judge."""
        try:
            found = [await self._all(cases, c, n) for n, c in enumerate(contenders, 1)]
        finally:
            with suppress(KeryxError, TimeoutError):
                async with asyncio.timeout(_CANCELLING_SECONDS):
                    await asyncio.gather(*map(self._cancel, list(self._open)))
        if self._terms.with_scores:
            why = await self._await_scores()
            found = [[await self._scored(o, why) for o in outcomes] for outcomes in found]
        return [Run.of(c.name, outcomes) for c, outcomes in zip(contenders, found, strict=True)]

    async def _all(self, cases: Sequence[Case], contender: Contender, turn: int) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        left = enumerate(cases, 1)

        async def take_cases() -> None:
            for number, case in left:
                outcome = await self._one(case, contender, f"{self._id}-{turn}-{number}")
                outcomes[number] = outcome
                ending = {True: "passed", False: "wrong"}[outcome.success]
                ending = ending if outcome.status == "completed" else outcome.status
                place = f"{contender.name}, {len(outcomes)} of {len(cases)}"
                self._tell(f"{place}: {ending.replace('_', ' ')}: {outcome.case}")

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(self._terms.concurrency, len(cases))):
                    group.create_task(take_cases())
        except* KeryxError as errors:
            raise errors.exceptions[0] from None
        return [outcomes[number] for number in sorted(outcomes)]

    async def _one(self, case: Case, contender: Contender, id: str) -> Outcome:
        seconds = self._terms.timeout
        self._open.add(id)
        await self._client.submit(
            case.objective,
            id=id,
            agent=contender.agent_for(case),
            model=contender.model,
            context=case.context,
            memory_namespace=case.memory_namespace,
            budget={"seconds": seconds + _BACKSTOP_SECONDS},
            wait_seconds=_BACKSTOP_SECONDS,
            metadata={EVALUATION: self._id},
        )
        result = None
        with suppress(TimeoutError):
            result = await self._client.wait(id, seconds)
        if result is None or result.status == "waiting":
            await self._cancel(id)
        elif result.status != "cancelled" and result.usage.steps:
            self._scorable.append(id)
        self._open.discard(id)
        usage = ended.usage if (ended := result or await self._client.result(id)) else Usage()
        calls = []
        with suppress(NotFoundError):  # no keeper has accepted it
            calls = await ledger.usage(self._database, ["model"], id, None, 100)
        output = result.output if result else None
        return Outcome(
            case=case.id or redact(" ".join(case.objective.split()))[:60],
            key=case.key,
            job_id=id,
            status=result.status if result else "timed_out",
            success=bool(result and result.status == "completed" and case.is_met_by(output)),
            expected=_fit_to_show(case.expected),
            answer=_fit_to_show(output),
            error=_failure(result, seconds),
            tokens=usage.input_tokens + usage.output_tokens,
            usd=None if any(row["unpriced_calls"] for row in calls) else usage.usd,
            models=sorted(row["model"] for row in calls if row["calls"] > row["failed_calls"]),
        )

    async def _cancel(self, id: str) -> None:
        with suppress(RefusedError):  # it has ended meanwhile
            await self._client.cancel(id, note="Its evaluation did not wait for it.")

    async def _await_scores(self) -> str:
        """Returns why a job that could be scored may have no score."""
        ids, patience = self._scorable, self._terms.timeout
        self._tell(f"Scoring {len(ids):,} of the runs.")
        try:
            await self._client.request_scores(ids)
            for id in ids:
                with suppress(RefusedError):
                    await self._client.wait_for_score(id, patience)
        except (RefusedError, NotFoundError) as error:
            return str(error)
        except TimeoutError:
            return f"No score came for {patience:g} s."
        return "Its scoring failed."

    async def _scored(self, outcome: Outcome, why_not: str) -> Outcome:
        if score := await self._client.score(outcome.job_id):
            return outcome.model_copy(update={"scores": _values(score), "unscored": score.unscored})
        why = why_not if outcome.job_id in self._scorable else "It left no whole run to score."
        return outcome.model_copy(update={"unscored": why})


def _values(score: Score) -> dict[str, float]:
    overall = {} if score.overall is None else {"overall": score.overall}
    return overall | {name: found.value for name in DIMENSIONS if (found := getattr(score, name))}


def _failure(result: Result | None, seconds: float) -> Failure | None:
    if result is None:
        return Failure(code="timed_out", message=f"It did not end within {seconds:g} s.")
    if result.status == "waiting":
        reasons = ", ".join(sorted({wait.reason for wait in result.waiting}))
        return Failure(code="waiting", message=f"It waited for a person: {reasons}.")
    return result.error


def _fit_to_show(value: Any) -> Any:
    if isinstance(value, str):
        return clip(redact(value), _LONGEST_ANSWER)
    text = redact(dumps(value))
    with suppress(ValueError):
        if len(text) <= _LONGEST_ANSWER:
            return json.loads(text)
    return clip(text, _LONGEST_ANSWER)
