import pytest

from benchmarks.learning.agreement import kappa


def pairs(both, only_judge, only_known, neither):
    kinds = [(True, True), (True, False), (False, True), (False, False)]
    counts = both, only_judge, only_known, neither
    return [kind for kind, count in zip(kinds, counts, strict=True) for _ in range(count)]


@pytest.mark.parametrize(
    ("table", "value"),
    [((20, 5, 10, 15), 0.4), ((3, 0, 0, 7), 1), ((4, 6, 0, 0), 0), ((0, 5, 5, 0), -1)],
)
def test_kappa_is_agreement_beyond_chance(table, value):
    assert kappa(pairs(*table)) == pytest.approx(value)


def test_there_is_no_kappa_without_any_variety():
    assert kappa(pairs(9, 0, 0, 0)) is None
