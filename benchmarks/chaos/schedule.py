"""Which fault strikes when. The seed decides this; the machine decides what each one catches."""

import random
from typing import Literal, NamedTuple

Kind = Literal[
    "kill worker",
    "kill keeper",
    "pause worker",
    "pause keeper",
    "restart Postgres",
    "restart broker",
    "wipe step topics",
    "duplicate events",
]

# Every round has every kind. Those that catch running steps come most often.
ROUND: dict[Kind, int] = {
    "kill worker": 3,
    "kill keeper": 1,
    "pause worker": 4,
    "pause keeper": 1,
    "restart Postgres": 2,
    "restart broker": 1,
    "wipe step topics": 1,
    "duplicate events": 1,
}
FAULTS_IN_A_ROUND = sum(ROUND.values())


class Fault(NamedTuple):
    number: int
    at: float  # seconds into the run
    kind: Kind
    victim: int  # picks among those that can be struck
    leases: float  # how long a pause lasts
    is_abrupt: bool  # a restart begins with a crash


def plan_faults(count: int, seconds: float, seed: int) -> list[Fault]:
    chance = random.Random(f"faults {seed}")
    one_round = [kind for kind, times in ROUND.items() for _ in range(times)]
    kinds: list[Kind] = []
    while len(kinds) < count:
        kinds += chance.sample(one_round, len(one_round))
    return [
        Fault(
            number,
            at=(number + chance.uniform(0.5, 1.5)) * seconds / count,
            kind=kind,
            victim=chance.randrange(2**16),
            leases=chance.uniform(1.5, 3.5),
            is_abrupt=chance.random() < 0.7,
        )
        for number, kind in enumerate(kinds[:count])
    ]
