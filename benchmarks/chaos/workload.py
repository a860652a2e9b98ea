"""The shapes of the jobs: which places they pass through, and which of those have effects."""

import json
import random
from dataclasses import dataclass
from typing import Any, Literal

Stages = tuple[tuple[str, ...], ...]  # in order; the places of one stage run in parallel

CHAIN: Stages = (("open",), ("draft",), ("pay",), ("check",), ("pay_again",), ("file",), ("close",))
AGENT: Stages = (("look",), ("pay_left", "pay_right"), ("confirm",))
SETTLEMENT = ("pay_left", "pay_right", "note")


def fan(width: int) -> Stages:
    parts = tuple(f"part{number}" for number in range(width))
    return (("open",), parts, ("gather",), SETTLEMENT, ("close",))


def has_effect(place: str) -> bool:
    return place.startswith("pay")


def place_of(link: str) -> str:
    return link.partition(":")[0]


@dataclass(frozen=True)
class PlannedJob:
    id: str
    kind: Literal["chain", "fan", "agent"]
    stages: Stages

    @property
    def places(self) -> list[str]:
        return [place for stage in self.stages for place in stage]

    @property
    def steps(self) -> int:
        """An agent also plans once, acts before each stage and after the last, and is judged."""
        return len(self.places) + (len(self.stages) + 3 if self.kind == "agent" else 0)

    @property
    def message(self) -> dict[str, Any]:
        if self.kind == "agent":
            return {"id": self.id, "agent": "clerk", "objective": json.dumps(self.stages)}
        given = {"parts": self.stages[1]} if self.kind == "fan" else {}
        return {"id": self.id, "graph": self.kind, "input": {"links": [], **given}}

    def links_in(self, output: Any) -> list[str]:
        if self.kind == "agent":
            return str(output).split()
        return list(output.get("links", ())) if isinstance(output, dict) else []


def plan_jobs(count: int, seed: int) -> list[PlannedJob]:
    chance = random.Random(f"jobs {seed}")

    def planned(id: str) -> PlannedJob:
        shapes = [
            PlannedJob(id, "chain", CHAIN),
            PlannedJob(id, "fan", fan(chance.randint(2, 8))),
            PlannedJob(id, "agent", AGENT),
        ]
        return chance.choices(shapes, weights=(2, 2, 1))[0]

    return [planned(f"job-{seed}-{number}") for number in range(count)]
