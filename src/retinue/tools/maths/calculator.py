"""Exact arithmetic."""

import math
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from retinue import ToolError, tool
from retinue.tools.maths.formulas import Arithmetic, evaluate
from retinue.tools.support.output import number
from retinue.tools.support.toolkit import explained

MAX_DIGITS = 4_000
_MAX_BITS = int(MAX_DIGITS * math.log2(10))
_MAX_COUNT = 10_000
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_REAL = (
    *("sqrt", "cbrt", "exp", "log", "log2", "log10", "hypot", "degrees", "radians"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
)


class Calculator:
    """Evaluates arithmetic exactly, so that 0.1 + 0.2 is 0.3."""

    @tool(effect="read")
    def calculate(self, expression: str) -> str:
        """Evaluate arithmetic, such as `round(1200 * 1.05^10, 2)`.

        It has + - * / // % ^, pi, e, and sqrt, ln, log(x, base), exp, sin (in radians), abs, round,
        floor, ceil, min, max, gcd, factorial, comb and the like.
        """
        with explained(ArithmeticError, ValueError, TypeError):
            try:
                return _shown(evaluate(expression, _ARITHMETIC))
            except ZeroDivisionError:
                raise ToolError("That divides by zero.") from None
            except OverflowError:
                raise _too_large() from None


def _too_large() -> ToolError:
    return ToolError(f"A number in that is too large: the limit is {MAX_DIGITS:,} digits.")


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _number(text: str) -> Fraction:
    value = Decimal(text)
    if abs(value.adjusted()) > MAX_DIGITS:
        raise _too_large()
    return Fraction(value)


def _constant(name: str) -> float:
    if name not in _CONSTANTS:
        raise ToolError(f"{name!r} has no value. The constants are {', '.join(_CONSTANTS)}.")
    return _CONSTANTS[name]


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        most_bits = _MAX_BITS if base.denominator == 1 else _MAX_BITS // 2
        if (_bits(base) - 1) * abs(exponent) <= most_bits:
            return base**exponent
    return math.pow(base, exponent)


def _checked(value: Any) -> Any:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _too_large()
        return value
    value = Fraction(value)
    return value if _bits(value) <= _MAX_BITS else float(value)


def _whole(function: Callable[..., int], limit: float = math.inf) -> Callable[..., int]:
    def call(*values: Any) -> int:
        if any(value != int(value) for value in values):
            raise ToolError(f"{function.__name__} takes whole numbers.")
        if values and values[-1] > limit:
            raise _too_large()
        if limit < math.inf and len(values) > 1 and values[1] * _bits(Fraction(values[0])) > 10**6:
            raise _too_large()
        return function(*map(int, values))

    return call


def _round(value: Any, places: Any = 0) -> Fraction:
    """Halves go away from zero, as on paper and in spreadsheets."""
    if abs(places) > MAX_DIGITS:
        raise _too_large()
    scale = Fraction(10) ** int(places)
    rounded = math.floor(abs(Fraction(value)) * scale + Fraction(1, 2)) / scale
    return rounded if value >= 0 else -rounded


def _shown(value: Fraction | float) -> str:
    if isinstance(value, float):
        return number(value)
    if value.denominator == 1:
        return str(value.numerator)
    digits = 20 + len(str(abs(value.numerator) // value.denominator))
    return str(Context(prec=digits).divide(value.numerator, value.denominator))


_ARITHMETIC = Arithmetic(
    _number,
    _constant,
    _power,
    {
        **{name: getattr(math, name) for name in (*_REAL, "floor", "ceil")},
        **{name: _whole(getattr(math, name), _MAX_COUNT) for name in ("factorial", "comb", "perm")},
        "gcd": _whole(math.gcd),
        "lcm": _whole(math.lcm),
        "ln": math.log,
        "abs": abs,
        "min": min,
        "max": max,
        "round": _round,
    },
    _checked,
)
