"""Giving back a file's numbers with the digits that they have there.

As floats, the version `1.10` would become `1.1`, and a long amount would be rounded.
"""

import json
import os
import re
from collections.abc import Callable
from typing import Any

_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


class _Spelt(float):
    """A float to compare and calculate with, which remembers its digits."""

    __slots__ = ("digits",)
    digits: str


# JMESPath tells a number by the name of its type.
_Spelt.__name__ = "float"


def parse_number(text: str) -> float:
    """A parser's `parse_float`. It keeps the digits only where a float would show others."""
    number = float(text)
    if repr(number) == text:
        return number
    spelt = _Spelt(number)
    spelt.digits = text.replace("_", "").removeprefix("+")
    return spelt if _JSON_NUMBER.fullmatch(spelt.digits) else number


def with_digits(data: Any, convert: Callable[[str], Any]) -> Any:
    """A copy of data, with what `convert` makes of each number's kept digits in its place."""
    if isinstance(data, dict):
        # A key, such as a version in YAML, becomes text.
        return {
            key.digits if isinstance(key, _Spelt) else key: with_digits(value, convert)
            for key, value in data.items()
        }
    if isinstance(data, list):
        return [with_digits(value, convert) for value in data]
    return convert(data.digits) if isinstance(data, _Spelt) else data


def exact_json(data: Any, **options: Any) -> str:
    """`json.dumps`, with the kept digits. They pass through it as marked strings."""
    mark = os.urandom(8).hex()
    marked = with_digits(data, lambda digits: mark + digits)
    text = json.dumps(marked, default=str, **{"ensure_ascii": False, **options})
    return re.sub(f'"{mark}([^"]*)"', r"\1", text)
