from math import comb

import pytest

from keryx.evaluation.statistics import ALPHA, FEWEST_WINS, paired_interval, sign_test, wilson


@pytest.mark.parametrize(
    ("successes", "trials", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718), (29, 29, 0.8830, 1)],
)
def test_wilsons_interval_has_its_known_values(successes, trials, low, high):
    assert wilson(successes, trials) == pytest.approx((low, high), abs=1e-4)


def test_the_sign_test_is_the_binomials_two_tails():
    for wins, losses in [(0, 0), (3, 3), (7, 1), (2, 15), (600, 520)]:
        changed, gap = wins + losses, abs(wins - losses)
        as_uneven = sum(comb(changed, k) for k in range(changed + 1) if abs(2 * k - changed) >= gap)
        assert sign_test(wins, losses) == pytest.approx(as_uneven / 2**changed)
    assert sign_test(FEWEST_WINS, 0) <= ALPHA < sign_test(FEWEST_WINS - 1, 0)


@pytest.mark.parametrize("pairs", [1, 6, 20])
def test_the_paired_interval_covers_the_truth_and_claims_no_more_than_the_test(pairs):
    splits = [(wins, losses) for wins in range(pairs + 1) for losses in range(pairs + 1 - wins)]
    intervals = {split: paired_interval(*split, pairs) for split in splits}
    for (wins, losses), (low, high) in intervals.items():
        assert -1 <= low <= (wins - losses) / pairs <= high <= 1
        assert low <= 0 <= high or sign_test(wins, losses) <= ALPHA

    shares = (0, 0.02, 0.1, 0.3, 0.5, 0.9)
    for winning, losing in [(w, x) for w in shares for x in shares if w + x <= 1]:
        covered = sum(
            comb(pairs, wins)
            * comb(pairs - wins, losses)
            * winning**wins
            * losing**losses
            * (1 - winning - losing) ** (pairs - wins - losses)
            for (wins, losses), (low, high) in intervals.items()
            if low <= winning - losing <= high
        )
        assert covered >= 1 - ALPHA
