"""One sentence on where a job stands: above all, on why it is not moving."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from keryx.bus.topics import KEEPER
from keryx.contracts.encoding import clip
from keryx.contracts.messages import Outbound, Wait
from keryx.contracts.views import Offer, WorkerView
from keryx.redaction import redact
from keryx.store import reading
from keryx.store.database import Database
from keryx.store.jobs import NoSuchJobError

Row = dict[str, Any]
Need = Literal["operator", "person", "time", "nothing"]
_URGENCY: tuple[Need, ...] = ("operator", "person", "time", "nothing")
_OVERDUE_SECONDS = 3  # a worker with a free slot takes any step that is 2 s overdue
_DEEPEST_CHILD = 8


class Standing(Outbound):
    code: str
    sentence: str
    needs: Need = Field(description="What it takes for the job to move on.")
    other_job: str | None = Field(None, description="The child or thread-mate that it waits for.")
    until: datetime | None = Field(None, description="When its timer runs out.")


@dataclass(frozen=True)
class Facts:
    job: Row
    steps: Sequence[Row]  # the oldest that is unfinished, of each state and role
    waits: Sequence[Wait]
    workers: Sequence[WorkerView]  # those that are alive
    offers: Sequence[Offer]

    @property
    def target(self) -> str:
        kind, _, name = self.job["target"].partition(":")
        return f"{kind} {name}"

    def serving(self, role: str) -> list[WorkerView]:
        return [worker for worker in self.workers if role in worker.roles]


async def standing_of(database: Database, job_id: str, depth: int = 0) -> Standing:
    places = await database.records("read_place", job=job_id)
    if not places:
        raise NoSuchJobError(job_id)
    if ended := _ended(places[0]):
        return ended
    facts = Facts(
        places[0],
        await database.records("read_open_steps", job=job_id),
        await reading.open_waits(database, job_id),
        [worker for worker in await reading.workers(database) if worker.alive],
        await reading.offers(database),
    )
    own = explain(facts)
    if own.code != "child" or own.other_job is None or depth == _DEEPEST_CHILD:
        return own
    child = await standing_of(database, own.other_job, depth + 1)
    said = f"{own.sentence[:-1]}: {child.sentence[0].lower()}{child.sentence[1:]}"
    return own.model_copy(update={"sentence": said, "needs": child.needs, "until": child.until})


def explain(facts: Facts) -> Standing:
    """Of a job that has not ended. Of several reasons, the one that most needs somebody."""
    if facts.job["status"] == "queued":
        return _queued(facts)
    asked = [_asked(facts.waits)] if facts.waits else []
    steps = [_step(facts, s) for s in facts.steps if s["state"] not in ("waiting", "unknown")]
    found = min([*asked, *steps], key=lambda one: _URGENCY.index(one.needs), default=None)
    if facts.job["error"] and (found is None or found.needs == "nothing"):
        cause = _sentence(facts.job["error"]["message"])
        return _said("failing", "time", f"Failing, once its calls in flight have ended: {cause}")
    return found or _said("running", "nothing", "Running.")


def _ended(job: Row) -> Standing | None:
    if job["status"] == "failed":
        cause = _sentence(job["error"]["message"]) if job["error"] else "no cause is on record."
        return _said("failed", "operator", f"Failed: {cause}")
    if job["status"] in ("completed", "cancelled"):
        return _said(job["status"], "nothing", f"{job['status'].capitalize()}.")
    return None


def _queued(facts: Facts) -> Standing:
    job = facts.job
    offer = next((offer for offer in facts.offers if offer.target == job["target"]), None)
    if not facts.serving(KEEPER):
        return _no_keeper("admit this job")
    if offer is None:
        return _said("no_offer", "operator", f"Queued, but no worker offers the {facts.target}.")
    if other := job["blocker"]:
        sentence = f"Queued behind job {other}, which holds the thread {job['thread']}."
        return _said("thread", "time", sentence, other_job=other)
    # The keeper's own KERYX_MAX_ACTIVE is not known here, but it admits at once what it can.
    is_full = job["age"] > 1 or job["running"] >= (offer.max_active or float("inf"))
    if job["running"] and is_full:
        ahead = f", with {_counted(job['ahead'], 'job')} ahead of it" if job["ahead"] else ""
        running = f"the {facts.target} has {_counted(job['running'], 'job')} running"
        return _said("max_active", "time", f"Queued behind max_active{ahead}: {running}.")
    return _said("admitting", "nothing", "Queued, and about to start.")


def _asked(waits: Sequence[Wait]) -> Standing:
    wait = waits[0]
    value = wait.value if isinstance(wait.value, dict) else {}
    call = clip(str(value.get("tool") or value.get("node") or "a call"), 80)
    what = {
        "approval": f"to approve the call of {call}",
        "interrupt": "to answer its question",
        "outcome_unknown": f"to say whether {call} took effect",
        "guard": f"to let it go on past a finding of {value.get('detector', 'the guard')}",
    }[wait.reason]
    more = f", and on {_counted(len(waits) - 1, 'more question')}" if waits[1:] else ""
    sentence = f"Waiting for a person {what}{more}."
    return _said(wait.reason, "person", sentence, until=wait.expires_at)


def _step(facts: Facts, step: Row) -> Standing:
    name = f"step {step['index']} ({step['node']})"
    if step["node"].startswith("__"):
        name = "its next step" if step["index"] else "its first step"
    if step["state"] == "delegated":
        sentence = f"Waiting on its child job {step['child']}."
        return _said("child", "time", sentence, other_job=step["child"])
    if step["state"] == "scheduled":
        return _timed(step, name) if facts.serving(KEEPER) else _no_keeper(f"wake {name}")
    if step["state"] != "running":
        return _unclaimed(facts, step, name)
    if any(worker.id == step["worker"] for worker in facts.workers):
        others = f" and {step['alike'] - 1:,} more" if step["alike"] > 1 else ""
        since = f"on {step['worker']} for {_span(step['seconds'])}"
        return _said("running", "nothing", f"Running {name}{others}, {since}.")
    if not facts.serving(KEEPER):
        return _no_keeper(f"rescue {name} from its lost worker")
    sentence = f"Worker {step['worker']} stopped answering, and {name} is about to be rescued."
    return _said("worker_lost", "time", sentence)


def _unclaimed(facts: Facts, step: Row, name: str) -> Standing:
    role, pool = step["role"], facts.serving(step["role"])
    able = [worker for worker in pool if facts.job["target"] in worker.targets]
    if not pool:
        sentence = f"No live worker has the role {role}, so {name} cannot run."
        return _said("no_worker", "operator", sentence)
    if not able:
        sentence = f"No live {role} worker has the {facts.target}, so {name} cannot run."
        return _said("no_worker", "operator", sentence)
    if step["is_left_to_others"]:
        why = f"it is on a version of the {facts.target} that no live {role} worker has"
        return _said("other_version", "operator", f"Nobody may run {name}: {why}.")
    if step["state"] == "suspect":
        why = "it lost its worker more than once, and waits for its turn to run alone"
        return _said("suspect", "time", f"Set apart at {name}: {why}.")
    if step["seconds"] > _OVERDUE_SECONDS:
        waited = f"{name} has been ready for {_span(step['seconds'])}"
        sentence = f"Waiting for a free slot on {_counted(len(able), f'{role} worker')}: {waited}."
        return _said("backlog", "time", sentence)
    return _said("running", "nothing", f"About to run {name}.")


def _timed(step: Row, name: str) -> Standing:
    events = [json.loads(line) for line in (step["last_attempt"] or "{}").split("\n")]
    ending, left, due = events[-1], _span(step["seconds"]), step["due_at"]
    if step["is_early"] and ending.get("outcome") == "defer":
        why = _sentence(str((ending.get("detail") or {}).get("reason", "")))
        if any(e["type"] == "llm_response" and e.get("status") == "skipped" for e in events):
            sentence = f"Rate-limited at {name} for another {left}: {why}"
            return _said("rate_limited", "time", sentence, until=due)
        return _said("deferred", "time", f"Put off at {name} for another {left}: {why}", until=due)
    if step["is_early"] and step["error"]:
        cause = _sentence(step["error"]["message"])
        return _said("retrying", "time", f"Retrying {name} in {left}, after: {cause}", until=due)
    return _said("running", "nothing", f"About to run {name}.")


def _no_keeper(duty: str) -> Standing:
    return _said("no_keeper", "operator", f"No keeper is running, so nothing will {duty}.")


def _said(code: str, needs: Need, sentence: str, **more: Any) -> Standing:
    return Standing(code=code, needs=needs, sentence=redact(sentence), **more)


def _sentence(text: str) -> str:
    line = clip(" ".join(redact(text).split()), 400)
    return line if line.endswith((".", "!", "?")) else f"{line}."


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(1, seconds):.0f} s"
