"""Filters on metadata. Keys and values are always bound, and never become SQL."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from retinue import ConfigurationError
from retinue.rag.documents import storable

_RANGES = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_OPERATORS = ("eq", "ne", "in", "not_in", *_RANGES)
MAX_FILTER_VALUES = 10_000


class Condition(NamedTuple):
    """A test on one key: `in`, `not_in`, or a range with one value."""

    key: bytes
    operator: str
    values: tuple[bytes | float, ...]


def facets(metadata: Mapping[str, Any]) -> Iterator[tuple[bytes, bytes, float | None]]:
    """The rows to filter by: a key, a tagged value, and that value as a number if it is one."""
    for key, value in metadata.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                yield from facets({f"{key}.{inner}": each for inner, each in item.items()})
            elif not isinstance(item, list):
                yield key.encode(), _tagged(item), float(item) if _is_number(item) else None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _tagged(value: object) -> bytes:
    if isinstance(value, str):
        return b"s" + storable(value).encode()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"j{value}".encode()


def conditions(where: Mapping[str, Any] | None) -> tuple[Condition, ...]:
    """Check a filter such as `{"team": "sales", "tag": ["a", "b"], "year": {"gte": 2020}}`."""
    if where is None:
        return ()
    try:
        plain = msgspec.to_builtins(dict(where), str_keys=True)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"A filter is a dict of JSON data: {error}") from error
    return tuple(
        _condition(key, operator, value)
        for key, test in plain.items()
        for operator, value in (test if test and isinstance(test, dict) else {"eq": test}).items()
    )


def _condition(key: str, operator: str, value: Any) -> Condition:
    if operator not in _OPERATORS:
        raise ConfigurationError(
            f"The filter on {key!r} has no operator {operator!r}. Use: {', '.join(_OPERATORS)}."
        )
    name = storable(key).encode()
    if operator in _RANGES:
        if not (isinstance(value, str) or _is_number(value)):
            raise ConfigurationError(f"The range on {key!r} needs a number, a text or a date.")
        return Condition(name, operator, (float(value) if _is_number(value) else _tagged(value),))
    values = value if isinstance(value, list | tuple) else [value]
    if len(values) > MAX_FILTER_VALUES or any(isinstance(v, dict | list | tuple) for v in values):
        raise ConfigurationError(
            f"The filter on {key!r} takes a plain value, or a list of up to {MAX_FILTER_VALUES:,}."
        )
    return Condition(name, "in" if operator in ("eq", "in") else "not_in", (*map(_tagged, values),))


def as_sql(where: Sequence[Condition], column: str, table: str, bound: list[Any], mark: str) -> str:
    """A test of the document numbers in `column`, whose values are appended to `bound`.

    `mark` is the database's placeholder, with `{}` where it takes a value's number.
    """

    def bind(value: Any) -> str:
        bound.append(value)
        return mark.format(len(bound))

    tests = ["TRUE"]
    for key, operator, values in where:
        rows = f"SELECT document FROM {table} WHERE key = {bind(key)} AND "
        if operator not in _RANGES:
            rows += f"value IN ({', '.join(map(bind, values))})" if values else "FALSE"
        elif isinstance(values[0], float):
            rows += f"number {_RANGES[operator]} {bind(values[0])}"
        else:
            rows += f"value {_RANGES[operator]} {bind(values[0])} AND value >= {bind(b's')}"
        tests.append(f"{column} {'NOT IN' if operator == 'not_in' else 'IN'} ({rows})")
    return " AND ".join(tests)
