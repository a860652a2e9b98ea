"""Reading scores, overruling them and asking for them."""

from collections.abc import Sequence
from typing import Any

from keryx.contracts.encoding import dumps
from keryx.contracts.errors import KeryxError, RefusedError
from keryx.contracts.scores import Overrule, Score
from keryx.store.database import Database
from keryx.store.jobs import NoSuchJobError

_REFUSALS = {
    "no_score": "Job {id} has no score to overrule. Ask for one with `keryx scores redo`.",
    "not_completed": "Job {id} has not completed, and only a completed run can be harvested.",
    "is_evaluation": "Job {id} is a case of an evaluation, which training on it would spoil.",
    "not_an_agent": "Job {id} is not an agent's, and only those are scored.",
    "not_finished": "Job {id} has neither completed nor failed, so it cannot be scored.",
    "no_steps": "Job {id} failed before its first step was done, so there is nothing to score.",
    "not_offered": "No running worker can score job {id}. Start one whose app has its agent.",
}


async def of_job(database: Database, job_id: str) -> Score | None:
    rows = await database.records("list_scores", job=job_id, target=None, harvested=None, most=1)
    return _score(rows[0]) if rows else None


async def latest(
    database: Database, agent: str | None, harvested: bool | None, most: int
) -> list[Score]:
    target = None if agent is None else f"agent:{agent}"
    rows = await database.records(
        "list_scores", job=None, target=target, harvested=harvested, most=most
    )
    return [_score(row) for row in rows]


async def overrule(
    database: Database, job_id: str, harvest: bool, by: str | None, note: str | None
) -> None:
    verdict = await database.value(
        "overrule_score", job=job_id, harvest=harvest, by=by, note=dumps(note)
    )
    if verdict != "applied":
        raise _refusal(job_id, verdict)


async def request(database: Database, ids: Sequence[str]) -> None:
    for job_id, problem in await database.rows("request_scores", jobs=list(ids)):
        raise _refusal(job_id, problem)


async def is_under_way(database: Database, job_id: str) -> bool:
    return bool(await database.rows("find_live_scorings", job=job_id))


def _refusal(job_id: str, verdict: str) -> KeryxError:
    if verdict == "no_such_job":
        return NoSuchJobError(job_id)
    return RefusedError(_REFUSALS[verdict].format(id=job_id))


def _score(row: dict[str, Any]) -> Score:
    overrule = row["overruled_at"] and Overrule(
        harvest=row["overruled_to"],
        by=row["overruled_by"],
        note=row["note"],
        decided_at=row["overruled_at"],
    )
    return Score(
        **row["findings"],
        job_id=row["job_id"],
        agent=row["target"].removeprefix("agent:"),
        harvested=row["harvested"],
        overrule=overrule,
        scored_at=row["scored_at"],
    )
