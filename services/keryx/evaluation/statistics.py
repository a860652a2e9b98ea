"""Intervals and tests that hold for the few dozen cases of a usual suite. All are at 95%."""

import math
from statistics import NormalDist

ALPHA = 0.05
FEWEST_WINS = 6  # with no loss; five in a row come by chance too often
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    centre = successes + _Z**2 / 2
    reach = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    scale = trials + _Z**2
    low, high = (centre - reach) / scale, (centre + reach) / scale
    return low if successes else 0.0, high if successes < trials else 1.0


def sign_test(wins: int, losses: int) -> float:
    """The exact, two-sided chance of so uneven a split. On successes, it is McNemar's test."""
    changed = wins + losses
    tail, ways = 0, 1
    for fewer in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (changed - fewer) // (fewer + 1)
    return min(1.0, 2 * tail / (1 << changed))


def paired_interval(wins: int, losses: int, pairs: int) -> tuple[float, float]:
    """For the difference of two rates on the same cases: Tango's score interval.

    It is corrected for continuity, or it would leave 0 out where the exact test does not.
    """
    return -_highest_difference(losses, wins, pairs), _highest_difference(wins, losses, pairs)


def _highest_difference(wins: int, losses: int, pairs: int) -> float:
    plausible, too_high = (wins - losses) / pairs, 1.0
    for _ in range(50):
        difference = (plausible + too_high) / 2
        # The likeliest share of losses, if that were the true difference, solves a quadratic.
        linear = (2 * pairs - wins + losses) * difference - wins - losses
        root = math.sqrt(max(0.0, linear**2 + 8 * pairs * losses * difference * (1 - difference)))
        losing = (root - linear) / (4 * pairs)
        spread = math.sqrt(max(0.0, pairs * (2 * losing + difference * (1 - difference))))
        if pairs * difference - (wins - losses) - 1 <= _Z * spread:
            plausible = difference
        else:
            too_high = difference
    return too_high
