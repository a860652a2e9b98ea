"""Checks of the live workers against the work that there is."""

from collections.abc import Mapping
from dataclasses import dataclass

from keryx.bus.topics import KEEPER, Topics
from keryx.contracts.views import WorkerView
from keryx.doctor.findings import Finding, counted, listed, ok, problem, skipped
from keryx.store import inspection, reading
from keryx.store.database import Database

# A start, a rebalance or a rescue makes a few claims from Postgres in a healthy fleet too.
_FEWEST_CLAIMS = 50
_HIGH_SHARE = 0.2


@dataclass(frozen=True)
class Fleet:
    live: list[WorkerView]
    offered_roles: list[str]
    backlog: dict[str, int]
    jobs: dict[str, int]  # by target
    steps: dict[tuple[str, str], int]  # by target and role
    held_back: dict[tuple[str, str], int]  # those of them that wait for a deploy to finish

    @property
    def live_roles(self) -> list[str]:
        return sorted({role for worker in self.live for role in worker.roles})

    def serving(self, role: str) -> list[WorkerView]:
        return [worker for worker in self.live if role in worker.roles]


async def read_fleet(database: Database) -> Fleet:
    return Fleet(
        [worker for worker in await reading.workers(database) if worker.alive],
        [role for offer in await reading.offers(database) for role in offer.roles],
        await reading.backlog(database),
        await inspection.jobs_by_target(database),
        await inspection.steps_by_target(database),
        await inspection.steps_left_to_others(database),
    )


def check_workers(fleet: Fleet, unread_jobs: int) -> list[Finding]:
    findings = []
    for role, count in sorted(({KEEPER: 0} | fleet.backlog).items()):
        work = [counted(count, "step")] if count else []
        if role == KEEPER:
            work = [f"{counted(count, 'thing')} to admit, fire or publish"] if count else []
            work += [f"{counted(unread_jobs, 'job message')} to take in"] if unread_jobs else []
        if work and not fleet.serving(role):
            what = f"Role {role} has {' and '.join(work)}, and no live worker."
            findings.append(problem("workers", f"{what} Start `keryx worker --role {role}`."))
    staff = listed(f"{role} {len(fleet.serving(role))}" for role in fleet.live_roles) or "none"
    return findings or [ok("workers", f"No role has work and no worker. Live workers: {staff}.")]


def check_offers(fleet: Fleet) -> list[Finding]:
    runners = [worker for worker in fleet.live if worker.roles != [KEEPER]]
    offered = {target for worker in runners for target in worker.targets}
    advice = "Start one whose --app has it, or cancel the jobs."
    findings = [
        problem(
            "offers", f"No live worker offers {_named(target)}, for {counted(n, 'job')}. {advice}"
        )
        for target, n in fleet.jobs.items()
        if target not in offered
    ]
    for (target, role), n in fleet.steps.items():
        pool = fleet.serving(role)
        if target in offered and pool and all(target not in worker.targets for worker in pool):
            what = f"No live {role} worker offers {_named(target)}, for {counted(n, 'step')}."
            findings.append(problem("offers", f"{what} {advice}"))
    for (target, role), n in fleet.held_back.items():
        what = (
            f"No live {role} worker has the version of {_named(target)} that {counted(n, 'step')}"
        )
        findings.append(problem("offers", f"{what} began on. Finish the deploy, or roll it back."))
    return findings or [ok("offers", "No job lacks a worker that has its agent or graph.")]


def check_partitions(fleet: Fleet, topics: Topics, partitions: Mapping[str, int]) -> list[Finding]:
    if not partitions and fleet.live:
        return [skipped("partitions", "Needs the topics.")]
    findings = []
    for role in fleet.live_roles:
        topic = topics.consumed_by(role)[0]  # the one that carries its ordinary work
        workers = len(fleet.serving(role))
        if topic in partitions and workers > partitions[topic]:
            still = (
                "do their other duties" if role == KEEPER else "take overdue steps from Postgres"
            )
            message = (
                f"Role {role} has {workers} workers and {topic} has "
                f"{counted(partitions[topic], 'partition')}, so {workers - partitions[topic]} will "
                f"idle as consumers; they can still {still}. Add partitions, or run fewer workers."
            )
            findings.append(problem("partitions", message))
    return findings or [ok("partitions", "No role has more workers than partitions.")]


def check_claims(fleet: Fleet) -> Finding:
    late = sum(worker.claims_from_postgres for worker in fleet.live)
    total = late + sum(worker.claims_from_kafka for worker in fleet.live)
    what = f"Live workers found {late:,} of {counted(total, 'step')} in Postgres, not on Kafka."
    if total >= _FEWEST_CLAIMS and late > _HIGH_SHARE * total:
        advice = (
            "Each such step is seconds late. Look in the workers' logs for Kafka errors, and check "
            "that all have the same KERYX_KAFKA and topic prefix."
        )
        return problem("claims", f"{what} {advice}")
    return ok("claims", what)


def _named(target: str) -> str:
    kind, _, name = target.partition(":")
    return f"{kind} {name!r}"
