"""Takes a safeguard out of the run's own database, to show that the checker would notice."""

from typing import NamedTuple

from benchmarks.harness.fleet import Fleet
from benchmarks.harness.running import BenchmarkError


class Edit(NamedTuple):
    routine: str
    old: str
    new: str


MUTATIONS = {
    "fence": [
        Edit("mark_effects", " AND token = m.token", ""),
        Edit("commit_steps", "CONTINUE WHEN s.token IS DISTINCT FROM r.token;", ""),
        # An attempt that repeats its own commit is still recognised; only stale ones get through.
        Edit(
            "commit_steps",
            "IF s.state = 'done' THEN",
            "IF s.state = 'done' AND s.token = r.token THEN",
        ),
        Edit(
            "commit_steps",
            "s.state <> 'running' AND (s.state <> 'unknown' OR",
            "s.state = 'unknown' AND (",
        ),
        # The key of the successors' rows would otherwise refuse the second commit.
        Edit("finish_step", "s.role, s.priority);", "s.role, s.priority) ON CONFLICT DO NOTHING;"),
        Edit(
            "finish_step",
            "successor(task, place);",
            "successor(task, place) ON CONFLICT DO NOTHING;",
        ),
    ],
    "rescue": [Edit("rescue_steps", "AND may_judge(_keeper, w.lease)", "AND false")],
}


def remove(safeguard: str, fleet: Fleet) -> None:
    for routine, old, new in MUTATIONS[safeguard]:
        [(definition,)] = fleet.sql(f"SELECT pg_get_functiondef('{routine}'::regproc)")
        if (times := definition.count(old)) != 1:
            raise BenchmarkError(
                f"Cannot remove the {safeguard}: {routine} has {old!r} {times} times, not once. "
                "Bring benchmarks/chaos/mutations.py up to date."
            )
        fleet.sql(definition.replace(old, new))
