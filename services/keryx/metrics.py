"""What a process counts, for Prometheus. No label takes a value that a job's sender chose."""

from collections.abc import Collection, Iterable, Mapping

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from keryx.contracts.scores import DIMENSIONS

UNKNOWN_TARGET = "unknown"
OUTCOMES = ("done", "wait", "retry", "defer", "fail", "release", "fenced")
FAILURE_LETTERS = ("rejected_message", "failed_job")  # low scores are counted as scores
SCORE_OUTCOMES = ("harvested", "held_back", "low_score", "unscored")
_MARKS = (0, 0.25, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 1)
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)

disable_created_metrics()  # type: ignore[no-untyped-call]

attempts = Counter("keryx_attempts", "Attempts at steps, by how they ended.", ["role", "outcome"])
claims = Counter("keryx_claims", "Steps claimed, by where they were heard of.", ["role", "source"])
step_wait = Histogram(
    "keryx_step_wait_seconds", "From a step being ready to its claim.", ["role"], buckets=_SECONDS
)
step_run = Histogram(
    "keryx_step_run_seconds", "From a step's claim to its commit.", ["role"], buckets=_SECONDS
)
slots = Gauge("keryx_slots", "Steps that this process may run at once.", ["role"])
busy_slots = Gauge("keryx_slots_busy", "Steps that this process is running.", ["role"])
tokens = Counter("keryx_tokens", "Tokens that model calls used.", ["target", "direction"])
usd = Counter("keryx_model_usd", "What model calls cost, where a price is known.", ["model"])
escalations = Counter("keryx_escalations", "Calls that went to the outer model.", ["reason"])
findings = Counter("keryx_guard_findings", "What the guard acted on.", ["detector", "action"])
server_up = Gauge("keryx_server_up", "Whether this process can reach a server.", ["server"])
scored_runs = Counter(
    "keryx_scored_runs", "Runs, by what scoring made of them.", ["target", "outcome"]
)
score = Histogram(
    "keryx_score",
    "Runs' scores, overall and by dimension.",
    ["target", "dimension"],
    buckets=_MARKS,
)

rescues = Counter("keryx_rescues", "Steps taken from a worker that was lost.", ["role"])
job_time = Histogram(
    "keryx_job_seconds",
    "From a job's arrival, or its retry, to its end.",
    ["target", "status"],
    buckets=_SECONDS,
)
dead_letters = Counter("keryx_dead_letters", "Dead letters published.", ["kind"])


def exemplar(traceparent: str) -> dict[str, str] | None:
    """Leads from a sample to its trace, if that was recorded."""
    return {"trace_id": traceparent[3:35]} if int(traceparent[-2:], 16) & 1 else None


def count_letter(kind: str) -> None:
    if kind in FAILURE_LETTERS:
        dead_letters.labels(kind).inc()


def count_score(target: str, outcome: str, values: Mapping[str, float]) -> None:
    scored_runs.labels(target, outcome).inc()
    for dimension, value in values.items():
        score.labels(target, dimension).observe(value)


# Prometheus sees no increase in a series that is born at 1, so each starts at 0.


def start_worker_series(roles: Collection[str], targets: Iterable[str]) -> None:
    for role in roles:
        step_wait.labels(role)
        step_run.labels(role)
        for outcome in OUTCOMES:
            attempts.labels(role, outcome)
        for source in ("kafka", "postgres"):
            claims.labels(role, source)
    for target in targets:
        for direction in ("input", "output"):
            tokens.labels(target, direction)
        if target.startswith("score:") and "evaluator" in roles:
            for outcome in SCORE_OUTCOMES:
                scored_runs.labels(target.removeprefix("score:"), outcome)
            for dimension in ("overall", *DIMENSIONS):
                score.labels(target.removeprefix("score:"), dimension)


def start_keeper_series(roles: Iterable[str], targets: Iterable[str]) -> None:
    for role in roles:
        rescues.labels(role)
    for target in (*targets, UNKNOWN_TARGET):
        for status in ("completed", "failed", "cancelled"):
            job_time.labels(target, status)
    for kind in FAILURE_LETTERS:
        dead_letters.labels(kind)
