"""Carries jobs through faults on Apache Kafka, and checks that none is lost or done twice."""

import argparse
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from benchmarks.chaos.checker import Findings, check, wrong_scores
from benchmarks.chaos.mutations import MUTATIONS
from benchmarks.chaos.run import History, carry
from benchmarks.chaos.schedule import FAULTS_IN_A_ROUND, plan_faults
from benchmarks.chaos.workload import PlannedJob, plan_jobs
from benchmarks.harness.running import run, scratch_folder

_FULL, _SHORT = (5000, 8 * FAULTS_IN_A_ROUND), (500, FAULTS_IN_A_ROUND)  # jobs and faults
_JOBS_A_SECOND = 12.5
_SECONDS_A_FAULT = 2.5
_QUIET_END_SECONDS = 5  # jobs still arrive then, for a fault that had to wait its turn
_SHARE_FROM_KAFKA = 0.99
_EXAMPLES = 3


def main() -> Iterator[str]:
    options = _options()
    jobs = plan_jobs(options.jobs, options.seed)
    seconds = max(
        options.jobs / _JOBS_A_SECOND, options.faults * _SECONDS_A_FAULT + _QUIET_END_SECONDS
    )
    faults = plan_faults(options.faults, seconds - _QUIET_END_SECONDS, options.seed)
    with scratch_folder(options.keep) as folder:
        history = carry(jobs, faults, seconds, options.without, folder)
    findings = check(jobs, history.results, history.ledger)
    findings.wrong_scores = wrong_scores(jobs, history.scores, history.scorings)

    mutation = f", without the {options.without}" if options.without else ""
    print(f"Seed {options.seed}, on Apache Kafka{mutation}: {history.seconds:.0f} s")
    _print_history(jobs, history)
    _print_findings(findings)
    for last_words in history.deaths:
        yield f"a process ended by itself: {last_words}"
    if options.without:
        if not _shows_lack_of(options.without, findings):
            yield f"the checker did not notice that the {options.without} was removed"
        return
    if not findings.are_clean:
        yield "the checker failed the run"
    if idle := sum(not strike.jobs_in_flight for strike in history.strikes):
        yield f"{idle} faults struck while no job was in flight"
    if len(faults) >= FAULTS_IN_A_ROUND and not (history.rescues and history.unknown_outcomes):
        yield "the faults caught too little to prove anything"
    if not faults and _share_from_kafka(history) < _SHARE_FROM_KAFKA:
        yield f"fewer than {_SHARE_FROM_KAFKA:.0%} of steps were claimed from Kafka events"


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    add = parser.add_argument
    add("--short", action="store_true", help=f"{_SHORT[0]} jobs and {_SHORT[1]} faults")
    add("--seed", type=int, default=1, help="decides the jobs and the schedule of faults")
    add("--jobs", type=int, help=f"by default {_FULL[0]}")
    add("--faults", type=int, help=f"by default {_FULL[1]}; 0 measures the claims from Kafka")
    add("--without", choices=MUTATIONS, help="remove this; the mark is that the checker fails")
    add("--keep", type=Path, metavar="FOLDER", help="leave the logs, ledger and data there")
    options = parser.parse_args()
    jobs, faults = _SHORT if options.short else _FULL
    options.jobs = jobs if options.jobs is None else options.jobs
    options.faults = faults if options.faults is None else options.faults
    if options.jobs < 1 or options.faults < 0:
        parser.error("--jobs must be at least 1, and --faults at least 0")
    return options


def _shows_lack_of(safeguard: str, findings: Findings) -> bool:
    if safeguard == "rescue":
        return bool(findings.jobs_lost)
    return bool(findings.wrong_outputs or findings.effects_repeated)


def _share_from_kafka(history: History) -> float:
    claims = history.claims_from_kafka + history.claims_from_postgres
    return history.claims_from_kafka / max(claims, 1)


def _print_history(jobs: Sequence[PlannedJob], history: History) -> None:
    repeats = len(history.results) - len({result["event_id"] for result in history.results})
    rows = {
        "jobs": _itemised(Counter(job.kind for job in jobs)),
        "steps committed": f"{history.steps:,}",
        "effects": f"{sum(entry['what'] == 'effect' for entry in history.ledger):,}",
        "runs scored": f"{len(history.scores):,}",
        "faults": _itemised(Counter(strike.kind for strike in history.strikes)),
        "messages duplicated": f"{history.copies:,}",
        "steps rescued": f"{history.rescues:,}",
        "unknown outcomes": _itemised(history.unknown_outcomes),
        "dead letters": _itemised(history.letters),
        "results repeated": f"{repeats:,}",
        "claims from Kafka": f"{_share_from_kafka(history):.2%} ({history.claims_from_kafka:,}, "
        f"and {history.claims_from_postgres:,} from Postgres)",
    }
    if strikes := history.strikes:
        rows["jobs at each fault"] = _spread([strike.jobs_in_flight for strike in strikes])
        rows["steps at each fault"] = _spread([strike.steps_running for strike in strikes])
    for name, value in rows.items():
        print(f"  {name:<22}{value}")


def _print_findings(findings: Findings) -> None:
    print(f"The checker {'passes' if findings.are_clean else 'FAILS'} the run")
    for name, found in vars(findings).items():
        print(f"  {name.replace('_', ' '):<22}{len(found):,}")
        for subject, what in islice(found.items(), _EXAMPLES):
            print(f"      {subject}: {what}")


def _spread(counts: Sequence[int]) -> str:
    return f"median {statistics.median(counts):.0f}, fewest {min(counts)}"


def _itemised(counts: Mapping[str, int]) -> str:
    items = ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))
    return f"{sum(counts.values()):,} ({items})" if counts else "0"


if __name__ == "__main__":
    run(main)
