"""The rule by which a candidate takes over."""

from keryx.evaluation.report import Outcome, Run
from keryx.evaluation.statistics import ALPHA, sign_test

# Of the server or the fleet. They say nothing of how good the model in service is.
_OUTAGES = (
    *("model_unreachable", "model_error", "model_timeout", "model_rate_limited"),
    *("model_not_found", "model_unauthorized", "timed_out"),
)


def judge(in_service: Run, candidate: Run) -> tuple[bool, str]:
    """Whether the candidate has won, and why."""
    pairs = list(zip(in_service.outcomes, candidate.outcomes, strict=True))
    gains = [old for old, new in pairs if new.success > old.success]
    wins = sum(not _met_an_outage(old) for old in gains)
    losses = sum(new.success < old.success for old, new in pairs)
    p = sign_test(wins, losses)
    has_won = wins > losses and p <= ALPHA
    ending = (
        "It is better" if has_won else "It is worse" if p <= ALPHA else "It is not clearly better"
    )
    why = f"{ending}: of {len(pairs)} cases it won {wins} and lost {losses} (p = {p:.2g})."
    if unearned := len(gains) - wins:
        why += f" {unearned} more do not count: the model in service met an outage or a timeout."
    return has_won, why


def _met_an_outage(outcome: Outcome) -> bool:
    return outcome.status == "cancelled" or bool(outcome.error and outcome.error.code in _OUTAGES)
