"""Whether an answer is the expected one."""

import json
import re
import unicodedata
from decimal import Decimal
from typing import Any, Literal

from keryx.contracts.encoding import dumps

Match = Literal["exact", "contains", "number", "regex", "json"]

# A minus after a word or a digit is a hyphen, as in "3-5" or "COVID-19".
_NUMBER = re.compile(
    r"((?<![\w)])[-\N{MINUS SIGN}][$€£]?)?"
    r"((?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)"
    r"([eE][-+]?[0-9]{1,3}\b)?"
)
_ROUNDING = Decimal("1e-9")  # what floating point leaves on a tool's result


def usual_match(expected: Any) -> Match:
    if as_number(expected) is not None:
        return "number"
    return "contains" if isinstance(expected, str) else "json"


def as_number(value: Any) -> Decimal | None:
    """A number, or a text that is nothing else."""
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    found = _NUMBER.fullmatch(str(value).strip()) if is_plain else None
    return _value_of(found) if found else None


def matches(answer: Any, expected: Any, match: Match, tolerance: float | None = None) -> bool:
    text = _as_text(answer)
    match match:
        case "exact":
            return _folded(text) == _folded(_as_text(expected))
        case "contains":
            return _contains(_folded(text), _folded(_as_text(expected)))
        case "regex":
            return re.search(expected, text) is not None
        case "json":
            return _same(_as_data(answer), expected)
        case "number":
            wanted, found = as_number(expected), list(_NUMBER.finditer(text))
            if wanted is None or not found:
                return False
            allowed = Decimal(str(tolerance or 0)) + _ROUNDING * min(Decimal(1), abs(wanted))
            return abs(_value_of(found[-1]) - wanted) <= allowed


def _value_of(found: re.Match[str]) -> Decimal:
    return Decimal(f"{'-' if found[1] else ''}{found[2].replace(',', '')}{found[3] or ''}")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _contains(text: str, part: str) -> bool:
    """As whole words: "no" is not in "know". Some scripts put no space between words."""

    def is_spaced(sign: str) -> bool:
        return sign.isalnum() and unicodedata.east_asian_width(sign) not in "WF"

    before = r"(?<![0-9a-z\u00c0-\u052f])" if is_spaced(part[0]) else ""
    after = r"(?![0-9a-z\u00c0-\u052f])" if is_spaced(part[-1]) else ""
    return re.search(before + re.escape(part) + after, text) is not None


def _as_data(answer: Any) -> Any:
    try:
        return json.loads(answer) if isinstance(answer, str) else answer
    except (ValueError, RecursionError):
        return answer


def _same(one: Any, other: Any) -> bool:
    """As JSON has it, where true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
