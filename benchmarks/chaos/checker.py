"""Judges a run from the results topic, the ledger and the scores, knowing nothing of the faults."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks.chaos.workload import PlannedJob, has_effect, place_of

Json = dict[str, Any]


@dataclass
class Findings:
    """Each maps a job's id, or for an effect its id and place, to what is wrong."""

    jobs_lost: dict[str, str] = field(default_factory=dict)
    wrong_outputs: dict[str, str] = field(default_factory=dict)
    effects_repeated: dict[str, str] = field(default_factory=dict)
    effects_missing: dict[str, str] = field(default_factory=dict)
    results_in_conflict: dict[str, str] = field(default_factory=dict)
    wrong_scores: dict[str, str] = field(default_factory=dict)

    @property
    def are_clean(self) -> bool:
        return not any(vars(self).values())


def check(jobs: Sequence[PlannedJob], results: Iterable[Json], ledger: Iterable[Json]) -> Findings:
    findings = Findings()
    results_of, entries_of = _grouped(results, "id"), _grouped(ledger, "job")
    for id in results_of.keys() - {job.id for job in jobs}:
        findings.results_in_conflict[id] = "nobody sent this job"
    for job in jobs:
        _check_job(job, results_of[job.id], entries_of[job.id], findings)
    return findings


def wrong_scores(
    jobs: Sequence[PlannedJob],
    scores: Mapping[str, float | None],
    scorings: Iterable[tuple[str, str]],
) -> dict[str, str]:
    """Each agent job is scored once, and no fault may cost it a mark. No other job is scored."""
    statuses = defaultdict(list)
    for id, status in scorings:
        statuses[id].append(status)
    return {
        job.id: f"scored {scores.get(job.id)}, by follow-ups that are {statuses[job.id]}"
        for job in jobs
        if (scores.get(job.id), statuses[job.id])
        != ((1, ["completed"]) if job.kind == "agent" else (None, []))
    }


def _check_job(job: PlannedJob, results: list[Json], entries: list[Json], found: Findings) -> None:
    effects = Counter(place_of(entry["link"]) for entry in entries if entry["what"] == "effect")
    for place, times in effects.items():
        if times > 1:
            found.effects_repeated[f"{job.id} {place}"] = f"done {times} times"
    if conflict := next(_conflicts(results), None):
        found.results_in_conflict[job.id] = conflict

    latest = max(results, key=lambda result: result["sequence"], default=None)
    if latest is None or latest["status"] == "waiting":
        found.jobs_lost[job.id] = "left waiting" if latest else "no result"
    elif latest["status"] != "completed":
        found.jobs_lost[job.id] = f"{latest['status']}: {latest['error']}"
    else:
        for place in filter(has_effect, job.places):
            if not effects[place]:
                found.effects_missing[f"{job.id} {place}"] = "the job completed without it"
        if flaw := next(_flaws(job, latest, entries), None):
            found.wrong_outputs[job.id] = flaw


def _flaws(job: PlannedJob, result: Json, entries: list[Json]) -> Iterator[str]:
    links = job.links_in(result["output"])
    stage_of = {place: number for number, stage in enumerate(job.stages) for place in stage}
    places = [place_of(link) for link in links]
    if sorted(places) != sorted(job.places) or places != sorted(places, key=stage_of.__getitem__):
        yield f"it passed through {places}, not {job.places}"
        return
    attempts = {entry["link"]: entry["saw"] for entry in entries if entry["what"] == "attempt"}
    effects = {entry["link"] for entry in entries if entry["what"] == "effect"}
    for link in links:
        if link not in attempts:
            yield f"no attempt made {link}"
        elif has_effect(place_of(link)) and link not in effects:
            yield f"{link} is of an attempt that had no effect"
    # Also the attempts that never committed: what they were given had been committed before.
    for link, saw in attempts.items():
        stage = stage_of.get(place_of(link), 0)
        before = [other for other in links if stage_of[place_of(other)] < stage]
        if saw != before:
            yield f"{link} saw {saw}, but the output has {before}"
    if result["usage"]["steps"] != job.steps:
        yield f"{result['usage']['steps']} steps were committed, not {job.steps}"


def _conflicts(results: list[Json]) -> Iterator[str]:
    first_of: dict[int, Json] = {}
    for result in results:
        if first_of.setdefault(result["sequence"], result) != result:
            yield f"result {result['sequence']} was repeated with another event_id or content"
    if len({result["event_id"] for result in first_of.values()}) < len(first_of):
        yield "different results share an event_id"
    for sequence, result in first_of.items():
        if result["status"] != "waiting" and sequence < max(first_of):
            yield f"it had ended with result {sequence}, and then had result {max(first_of)}"


def _grouped(records: Iterable[Json], key: str) -> defaultdict[str, list[Json]]:
    groups: defaultdict[str, list[Json]] = defaultdict(list)
    for record in records:
        groups[record[key]].append(record)
    return groups
