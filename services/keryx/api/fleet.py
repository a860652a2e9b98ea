"""Workers, their backlog, and what is open across the fleet."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import Field

from keryx.api.backend import Served
from keryx.bus.topics import KEEPER
from keryx.contracts.messages import Outbound
from keryx.contracts.views import WorkerView
from keryx.store import reading

router = APIRouter(tags=["fleet"])


class Overview(Outbound):
    namespace: str
    waits: int
    dead_letters: int = Field(description="Failed jobs and rejected messages, not yet redriven.")
    low_scores: int
    workers: int
    has_keeper: bool
    agents: list[str]
    graphs: list[str]


class Worker(WorkerView):
    running: int = Field(description="Steps that it holds.")
    started_at: datetime
    seen_at: datetime


class Workers(Outbound):
    workers: list[Worker]


class RoleBacklog(Outbound):
    role: str
    workers: int
    ready: int
    running: int
    scheduled: int
    oldest_ready_seconds: float


class TargetBacklog(Outbound):
    target: str
    queued: int
    running: int
    max_active: int | None = Field(description="None: the keeper's KERYX_MAX_ACTIVE.")


class Backlog(Outbound):
    roles: list[RoleBacklog]
    targets: list[TargetBacklog]
    keepers: int
    unpublished: int


@router.get("/overview")
async def read_overview(served: Served) -> Overview:
    """How much waits for a person, and which agents and graphs take jobs."""
    [counts] = await served.database.records("count_what_is_open")
    offered = [offer.target.partition(":") for offer in await reading.offers(served.database)]
    return Overview(
        **counts,
        namespace=served.settings.namespace,
        agents=[name for kind, _, name in offered if kind == "agent"],
        graphs=[name for kind, _, name in offered if kind == "graph"],
    )


@router.get("/workers")
async def list_workers(served: Served) -> Workers:
    """The live ones first. One that has stopped stays for an hour."""
    rows = await served.database.records("describe_workers")
    return Workers(workers=[Worker(**row) for row in rows])


@router.get("/backlog")
async def read_backlog(served: Served) -> Backlog:
    """Steps by role, and jobs by agent or graph."""
    census = await reading.census(served.database)
    gauges = {(name, *labels): value for name, labels, value in census}
    limits = {offer.target: offer.max_active for offer in await reading.offers(served.database)}

    def count(*key: str) -> int:
        return int(gauges.get(key, 0))

    def labels_of(*names: str) -> list[str]:
        return sorted({key[1] for key in gauges if key[0] in names} - {KEEPER})

    roles = [
        RoleBacklog(
            role=role,
            workers=count("workers", role),
            oldest_ready_seconds=gauges.get(("oldest_ready_step_seconds", role)) or 0,
            **{state: count("steps", role, state) for state in ("ready", "running", "scheduled")},
        )
        for role in labels_of("steps", "workers")
    ]
    targets = [
        TargetBacklog(
            target=target,
            max_active=limits.get(target),
            **{status: count("jobs", target, status) for status in ("queued", "running")},
        )
        for target in labels_of("jobs")
    ]
    unsent = sum(count(*key) for key in gauges if key[0] == "outbox")
    return Backlog(
        roles=roles, targets=targets, keepers=count("workers", KEEPER), unpublished=unsent
    )
