"""What an agent that has opted in brings to a new job: a few memories and skills."""

import asyncio
import logging

from keryx.agent.profile import Profile
from keryx.agent.state import Recalled
from keryx.contracts.errors import KeryxError
from keryx.memory import memories, skills
from keryx.runtime import current_step

log = logging.getLogger("keryx")

_MOST_MEMORIES = 3
_MOST_SKILLS = 2
_PATIENCE = 40  # seconds


async def recall(profile: Profile, objective: str) -> Recalled:
    """Never fails: the job then goes on with what was found by then."""
    if (rerun := current_step().rerun) and (as_it_was := rerun.recalled()):
        return Recalled(memories=as_it_was["memories"], skills=as_it_was["skills"])
    recalled = Recalled(memories=[], skills=[])
    try:
        async with asyncio.timeout(_PATIENCE):
            await _fill(recalled, profile, objective)
    except Exception as error:
        is_expected = isinstance(error, KeryxError | TimeoutError)
        why = str(error) or type(error).__name__
        log.warning("The job goes on without its memory: %s", why, exc_info=not is_expected)
    return recalled


async def _fill(recalled: Recalled, profile: Profile, objective: str) -> None:
    step = current_step()
    namespace = step.job.memory_namespace or ""
    query = await memories.Query.of(objective)
    if profile.memory:
        matches = await memories.search(step.rows, namespace, query, 4 * _MOST_MEMORIES)
        found = [match.item for match in matches if match.is_relevant][:_MOST_MEMORIES]
        recalled["memories"] = [
            {
                "date": f"{memory.ended_at:%Y-%m-%d %H:%M %Z}",
                "status": memory.status,
                "objective": memory.objective,
                "outcome": memory.outcome,
                "summary": memory.summary,
            }
            for memory in found
        ]
        step.detail["memories"] = [memory.job_id for memory in found]
    if profile.skills:
        fitting = await skills.matching(
            step.rows, namespace, query, only_approved=profile.skills == "review"
        )
        given = [match.item for match in fitting[:_MOST_SKILLS]]
        recalled["skills"] = [
            {"name": skill.name, "description": skill.description, "body": skill.body}
            for skill in given
        ]
        # The job's follow-up reads this, to note how their users fare.
        step.detail["skills"] = [
            {"id": skill.id, "name": skill.name, "version": skill.version} for skill in given
        ]
