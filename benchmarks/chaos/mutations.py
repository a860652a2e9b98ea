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
        Edit(
            "finish_steps",
            "(seen.state, seen.token) = ('running', given.token)",
            "seen.state <> 'unknown' AND (seen.state <> 'done' OR seen.token <> given.token)",
        ),
        Edit(
            "commit_steps",
            "s.state <> 'running' AND (s.state <> 'unknown' OR",
            "s.state = 'unknown' AND (",
        ),
        # The key of the successors' rows would otherwise refuse the second commit.
        Edit("finish_steps", "s.role, s.priority);", "s.role, s.priority) ON CONFLICT DO NOTHING;"),
        Edit(
            "finish_steps", "successor(task, nth))", "successor(task, nth) ON CONFLICT DO NOTHING)"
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
