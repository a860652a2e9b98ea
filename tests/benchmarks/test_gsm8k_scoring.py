"""An answer is scored by its last number, however that is written."""

from decimal import Decimal

import pytest

from benchmarks.gsm8k import last_number


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("3 eggs make $70,000.", "70000"),
        ("It is 18.00 dollars", "18"),
        ("It fell to -4", "-4"),
        ("16-3", "3"),
        ("1,2,3", "3"),
    ],
)
def test_the_last_number_counts(text, number):
    assert last_number(text) == Decimal(number)


def test_an_answer_without_a_number_has_none():
    assert last_number("I cannot say.") is None
    assert last_number(None) is None
