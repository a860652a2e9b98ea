"""The calculator tool. It works in fractions, so 0.1 + 0.2 is 0.3 and big integers are exact."""

import ast
import math
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Annotated, Any

from pydantic import Field

from keryx.tools.definition import tool
from keryx.tools.errors import ToolError

Number = Fraction | float  # a float is a value that is no longer exact

_LONGEST_EXPRESSION = 1000
_MOST_DIGITS = 4000  # Python refuses to print much longer integers
_MOST_BITS = int(_MOST_DIGITS * math.log2(10))
_TOO_LARGE = f"A number would have over {_MOST_DIGITS} digits, or overflow. Use smaller numbers."
_HOW = "Write only numbers, + - * / ** and parentheses, such as (12.5 + 3) * 4."
# Without these, small models drop parentheses and percent signs.
_EXAMPLES = ["(8 + 5) * 2", "6.5% of 50", "(90 - 6) / 7"]

_SYMBOLS = str.maketrans(
    {"\u00d7": "*", "·": "*", "÷": "/", "\u2212": "-", "^": "**", "²": "**2", "³": "**3", "π": "pi"}
)
_GROUPED = r"(?<![\d.])[1-9]\d{0,2}(?:,\d{3})+(?!\d)"
_TAKES_SEVERAL = re.compile(r"\b(min|max|sum|mean|round|pow|log|gcd|lcm)\s*\(")
_REWRITES = [
    (r"[$€£¥]|^\s*=|[\s=?]+$", ""),
    (r"\bmath\.", ""),
    (r"(?<=[\d)%])\s*x\s*(?=[\d(.-])", "*"),
    (r"\bpercent\b", "%"),
    # A % that no operand follows is a percentage; 10 % 3 is a remainder.
    (r"(\d+\.?\d*|\.\d+)(?:%(?=\s*-)|\s*%(?=\s*(?:$|of\b|[*/+),])))", r"(\1/100)"),
    (r"\bof\b", "*"),
    (r"\bmod\b", "%"),
    (r"(?<![\w.])(\d+)!", r"factorial(\1)"),
    (r"(\)|(?<![\w.])[\d.]+)\s*\(", r"\1*("),
    (r"(?<![\w.])0+(?=\d)", ""),
]


@tool(idempotent=True)
def calculator(expression: Annotated[str, Field(examples=_EXAMPLES)]) -> str:
    """Work out an arithmetic expression exactly.

    Args:
        expression: Numbers and + - * / ** only. Keep % signs and parentheses.
    """
    if len(expression) > _LONGEST_EXPRESSION:
        raise ToolError(f"Write at most {_LONGEST_EXPRESSION} characters; split the work up.")
    source = _as_python(expression)
    try:
        return _as_text(_evaluate(ast.parse(source, mode="eval").body, source))
    except ZeroDivisionError:
        raise ToolError("That divides by zero. Check the divisor.") from None
    except OverflowError:
        raise ToolError(_TOO_LARGE) from None
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ToolError(f"{expression!r} cannot be worked out. {_HOW}") from None


def _as_python(expression: str) -> str:
    text = " ".join(expression.lower().translate(_SYMBOLS).split())
    # Between a function's arguments a comma separates, unless the number is money.
    grouped = rf"(?<=[$€£¥]){_GROUPED}" if _TAKES_SEVERAL.search(text) else _GROUPED
    text = re.sub(grouped, lambda number: number[0].replace(",", ""), text)
    if ", " in text and re.search(_GROUPED, text):
        raise ToolError("The commas are ambiguous. Write numbers without them, such as 1200.")
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return text.strip()


def _evaluate(node: ast.expr, source: str) -> Number:
    value: Number | int
    match node:
        case ast.Constant(value=int() as whole) if not isinstance(whole, bool):
            value = whole
        case ast.Constant(value=float()):
            written = Decimal(ast.get_source_segment(source, node) or "")
            if abs(written.adjusted()) > _MOST_DIGITS:
                raise OverflowError
            value = Fraction(written)
        case ast.Name(id=name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            value = _evaluate(operand, source) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(left, source), _evaluate(right, source))
        case ast.Call(func=ast.Name(id=name), args=items, keywords=[]) if name in _FUNCTIONS:
            if len(items) == 1 and isinstance(items[0], ast.List | ast.Tuple):
                items = items[0].elts
            value = _FUNCTIONS[name](*(_evaluate(item, source) for item in items))
        case ast.Call(func=ast.Name(id=name)) if name not in _FUNCTIONS:
            raise ToolError(f"There is no function {name!r}. Use: {', '.join(_FUNCTIONS)}.")
        case ast.Name(id=name):
            raise ToolError(f"{name!r} is not a number. Write its value instead. {_HOW}")
        case _:
            raise SyntaxError
    return _bounded(value)


def _bounded(value: Number | int) -> Number:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    if _bits(exact := Fraction(value)) > _MOST_BITS:
        raise OverflowError
    return exact


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _whole(value: Number, most: float = math.inf) -> int:
    if value != int(value):
        raise ToolError(f"A whole number is needed in place of {_as_text(value)}.")
    if abs(int(value)) > most:
        raise OverflowError
    return int(value)


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and exponent == int(exponent):
        if (_bits(base) - 1) * abs(int(exponent)) <= _MOST_BITS:
            exact = base ** int(exponent)
            if _bits(exact) <= _MOST_BITS:
                return exact
    elif base < 0 and exponent != int(exponent):
        raise ToolError("A negative number has no real root. Check the signs.")
    approximate = math.pow(base, exponent)
    if base and not approximate:  # too small to hold, which is not the same as 0
        raise OverflowError
    return approximate


def _square_root(value: Number) -> Number:
    if isinstance(value, Fraction) and value >= 0:
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
        if root * root == value:
            return root
    return _power(value, 0.5)


def _round(value: Number, places: Number = Fraction(0)) -> Number:
    """Halves go away from zero, as people expect of money."""
    scale = Fraction(10) ** _whole(places, _MOST_DIGITS)
    size = math.floor(abs(Fraction(value)) * scale + Fraction(1, 2)) / scale
    return -size if value < 0 else size


def _lcm(*values: Number) -> Number:
    result: Number = Fraction(1)
    for value in values:
        result = _bounded(math.lcm(int(result), _whole(value)))
    return result


def _as_text(value: Number) -> str:
    exact = Fraction(value)
    if isinstance(value, Fraction) and exact.denominator == 1:
        return str(exact.numerator)
    if isinstance(value, float):
        digits = 15
    else:
        ends = 10**20 % exact.denominator == 0
        digits = len(str(abs(int(exact)))) + (20 if ends else 12)
    context = Context(prec=digits)
    number = context.divide(exact.numerator, exact.denominator).normalize(context)
    return f"{number:f}" if -12 < number.adjusted() < digits else f"{number:e}"


_CONSTANTS = {"pi": math.pi, "e": math.e}
_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sqrt": _square_root,
    "round": _round,
    "pow": _power,
    "abs": abs,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "sum": lambda *values: sum(values),
    "mean": lambda *values: sum(values) / len(values),
    "factorial": lambda value: math.factorial(_whole(value, _MOST_DIGITS)),
    "gcd": lambda *values: math.gcd(*map(_whole, values)),
    "lcm": _lcm,
    **{
        name: getattr(math, name)
        for name in ("floor", "ceil", "exp", "log", "log2", "log10", "sin", "cos", "tan")
    },
    "ln": math.log,
}
