"""Forks and replays: jobs that keryx itself makes from an earlier one."""

from typing import Any, Literal

from pydantic import Field

from keryx.contracts.messages import Inbound, Job, Outbound

RerunKind = Literal["fork", "replay"]


class RerunLink(Outbound):
    """What a fork or a replay was made from."""

    kind: RerunKind
    source: str
    at: int | None = Field(None, description="The source's step from which a fork runs on.")


class Rerun(Inbound):
    """All that a worker needs to know of a fork or a replay."""

    kind: RerunKind
    source: str
    # The jobs whose records it reads, with their children: the source's, then that one's sources.
    origins: list[str]
    is_new: bool = False  # a child that the source did not have
    thread: str | None = None  # the source's, which it starts from and does not join
    allow: list[str] = Field([])  # the tools and nodes whose effects may run
    model: str | None = None  # asked for in place of each LangChain model's

    at: int | None = None
    update: dict[str, Any] = Field({})
    replace: dict[str, Any] = Field({})
    result: list[Any] = Field([])  # one value or none, since null is a result too
    is_edited: bool = False  # this fork or one that it continues

    recorded_replies: bool = False
    recorded_results: bool = False
    live_model: bool = True


class RerunJob(Job):
    """Never read from a topic. A worker that predates reruns refuses it, and so runs no effect."""

    rerun: Rerun
