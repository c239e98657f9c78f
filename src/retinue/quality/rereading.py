"""Reading a tool's result in middleware, without using it up."""

from collections.abc import Iterator
from typing import Any


def rereadable(result: Any) -> Any:
    """A tool's result, with an iterator turned into a list so that it can be read twice."""
    return list(result) if isinstance(result, Iterator) else result
