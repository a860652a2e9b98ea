import math
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keryx.tools.arithmetic import calculator
from keryx.tools.errors import ToolError

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("1234 * 5678 / 2", "3503326"),
        ("0.1 + 0.2", "0.3"),
        ("1 / 3", "0.3333333333333"),
        ("2^100", str(2**100)),
        ("2 ** -2", "0.25"),
        ("17.5% * 2480", "434"),
        ("15% of 240", "36"),
        ("80 * (1 - 25%)", "60"),
        ("50% - 10%", "0.4"),
        ("10 % 3", "1"),
        ("10%3", "1"),
        ("$1,200 + $1,000,000.50", "1001200.5"),
        ("6 \u00d7 7 ÷ 2", "21"),
        ("6 x 7 =", "42"),
        ("2(3 + 04)", "14"),
        ("1e3 + 1.05", "1001.05"),
        ("max(1,200)", "200"),
        ("sum([1, 2, 3])", "6"),
        ("sqrt(1,600)", "40"),
        ("math.sqrt(2)", "1.4142135623731"),
        ("log10(1000)", "3"),
        ("round(2.675, 2)", "2.68"),
        ("25!", str(math.factorial(25))),
        ("round(1000 * 1.0001 ** 3650, 2)", "1440.49"),
    ],
)
def test_it_reads_what_models_write(expression, result):
    assert calculator(expression) == result


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("9**9**9", "smaller numbers"),
        ("1e999999999", "smaller numbers"),
        ("factorial(10**9)", "smaller numbers"),
        ("round(1, 10**9)", "smaller numbers"),
        ("1" + "+1" * 5000, "at most"),
        ("1 / 0", "zero"),
        ("(-8) ** 0.5", "no real root"),
        ("price * 2", "'price' is not a number"),
        ("open('notes.txt')", "no function 'open'"),
        ("(1).real", "Write only numbers"),
        ("'a' * 9", "Write only numbers"),
        ("sum(1,200, 3,400)", "ambiguous"),
        ("", "Write only numbers"),
    ],
)
def test_what_it_cannot_do_is_refused_with_advice(expression, words):
    with pytest.raises(ToolError, match=words):
        calculator(expression)


@quick
@given(st.integers(-(10**60), 10**60), st.integers(1, 10**60))
def test_big_integers_are_exact(a, b):
    assert calculator(f"{a:,} * {b} / {b} * {b} + 1") == str(a * b + 1)


@quick
@given(*[st.decimals(0, 10**6, places=2)] * 2)
def test_money_is_exact(a, b):
    assert Decimal(calculator(f"${a:,} * {b} - {a}")) == a * b - a


@quick
@given(
    st.lists(
        st.sampled_from([*"0179.,+-*/^%()e!x$ ", "sqrt(", "round(", "lcm(", "pi"]), max_size=12
    )
)
def test_any_input_gives_a_number_or_advice(parts):
    with suppress(ToolError):
        assert Decimal(calculator("".join(parts))).is_finite()
