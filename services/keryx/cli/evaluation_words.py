"""An evaluation's report, for a person."""

from collections import Counter
from typing import TYPE_CHECKING

from keryx.cli.terminal import as_text, counted, emit, emit_table, one_line

if TYPE_CHECKING:
    from keryx.evaluation.report import Comparison, Mean, Report, Run
    from keryx.evaluation.traces import TraceReport

_MOST_MISSES = _MOST_LOWEST = 10
_VERDICTS = {
    "better": "better than",
    "worse": "worse than",
    "unclear": "not clearly different from",
}


def emit_report(report: "Report") -> None:
    runs = report.runs
    for run in runs:
        _emit_misses(run)
    is_scored = any(o.scores or o.unscored for run in runs for o in run.outcomes)
    scores = runs[0].scores if is_scored else ()
    emit_table(
        [
            ["", *(run.name for run in runs)],
            ["success", *(_success(run) for run in runs)],
            *(
                [_label(name), *(_mean_in_words(r.scores[name], len(r.outcomes)) for r in runs)]
                for name in scores
            ),
            ["tokens", *(f"{run.tokens:,}" for run in runs)],
            ["cost", *("no price" if run.usd is None else f"${run.usd:.4f}" for run in runs)],
            ["answered by", *(_models(run) for run in runs)],
        ]
    )
    _emit_unscored([outcome.unscored for run in runs for outcome in run.outcomes])
    for comparison in report.comparisons:
        _emit_comparison(comparison)


def emit_trace_report(report: "TraceReport") -> None:
    runs = report.runs
    faults = [
        (value, run.session_id, name, " ".join(run.evidence[name][:2]))
        for run in runs
        for name, value in run.scores.items()
        if value < 1 and name in run.evidence
    ]
    if faults:
        emit("The lowest:")
        lowest = sorted(faults, key=lambda fault: fault[0])[:_MOST_LOWEST]
        rows = [
            (one_line(id, 40), f"{_label(n)} {v:g}", one_line(w, 120)) for v, id, n, w in lowest
        ]
        emit_table(rows, "  ")
        emit("")
    means = [
        (_label(name), _mean_in_words(mean, len(runs))) for name, mean in report.scores.items()
    ]
    emit_table([("runs", f"{len(runs):,}"), *means])
    _emit_unscored([run.unscored for run in runs])
    if report.bad_line_count:
        emit(f"{counted(report.bad_line_count, 'bad line')} left out.")


def _emit_unscored(reasons: list[str | None]) -> None:
    for reason, times in Counter(filter(None, reasons)).most_common(3):
        emit(one_line(f"No overall score for {counted(times, 'run')}. {reason}", 300))


def _label(score: str) -> str:
    return score.replace("_", " ")


def _mean_in_words(mean: "Mean", runs: int) -> str:
    if mean.mean is None:
        return "unscored"
    return f"{mean.mean:.3f}" + (f" ({mean.runs:,} of {runs:,})" if mean.runs < runs else "")


def _success(run: "Run") -> str:
    rate = run.success
    return f"{rate.passed}/{rate.cases}, {rate.rate:.0%} ({rate.low:.0%} to {rate.high:.0%})"


def _models(run: "Run") -> str:
    return ", ".join(sorted({m for outcome in run.outcomes for m in outcome.models})) or "-"


def _emit_misses(run: "Run") -> None:
    misses = [outcome for outcome in run.outcomes if not outcome.success]
    if not misses:
        return
    emit(one_line(f"{run.name} missed {counted(len(misses), 'case')}:"))
    rows = []
    for miss in misses[:_MOST_MISSES]:
        what = miss.error.message if miss.error else f"It was {miss.status}."
        if miss.status == "completed":
            wanted, got = (one_line(as_text(value), 70) for value in (miss.expected, miss.answer))
            what = f"Expected {wanted}, got: {got}"
        rows.append([one_line(miss.case, 40), miss.job_id, one_line(what, 160)])
    emit_table(rows, "  ")
    if len(misses) > _MOST_MISSES:
        emit(f"  and {len(misses) - _MOST_MISSES:,} more, which --json lists")
    emit("")


def _emit_comparison(found: "Comparison") -> None:
    emit("")
    emit(one_line(f"{found.after} is {_VERDICTS[found.verdict]} {found.before}."))
    points = (
        f"{100 * found.difference:+.0f} points ({100 * found.low:+.0f} to {100 * found.high:+.0f})"
    )
    split = f"won {found.wins} and lost {found.losses} of {found.cases}"
    rows = [["success", points, split, f"p = {found.p:.2g}"]]
    for name, shift in found.shifts.items():
        if shift.higher or shift.lower:
            places = {"tokens": 0, "usd": 6}.get(name, 3)
            split = f"higher in {shift.higher} and lower in {shift.lower} of {shift.cases}"
            rows.append(
                [_label(name), f"{shift.mean:+,.{places}f} a case", split, f"p = {shift.p:.2g}"]
            )
    emit_table(rows, "  ")
