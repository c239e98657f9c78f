"""The rows of a data file, each with its place."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from retinue._support.decoding import UnreadableFile, read_text
from retinue._support.formats import WORKBOOK_SUFFIXES
from retinue._support.tables import read_table
from retinue._support.yaml_nodes import expanded_nodes

TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
YAML_SUFFIXES = (".yaml", ".yml")

_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]++|(?:#|//|```).*)*+")
_LINE_START = re.compile(r"\n(?=[ \t]{0,2}\{)")
_WRAPPER = "cases"


class BadRow(NamedTuple):
    """Stands in for a row that could not be read."""

    reason: str


def read_rows(path: Path) -> Iterator[tuple[str, Any]]:
    """Each row as plain data or a `BadRow`, after the name of its file and line."""
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        rows = _table_rows(path)
    elif suffix in YAML_SUFFIXES:
        rows = _yaml_rows(path)
    else:
        rows = _json_rows(read_text(path))
    for line, row in rows:
        yield f"{path.name}, line {line}", row


def _table_rows(path: Path) -> Iterator[tuple[int, Any]]:
    table = read_table(path)
    names = [name.casefold() for name in table.header if name]
    if twice := {name for name in names if names.count(name) > 1}:
        raise UnreadableFile(path, f"line {table.header_line} names {', '.join(twice)} twice")
    for line, cells in table.rows:
        if len(cells) > len(table.header):
            reason = f"it has {len(cells)} cells for {len(table.header)} columns"
            yield line, BadRow(f"{reason}. Put quotes around text that holds the separator")
        elif cells != table.header:
            yield line, {name: cell or None for name, cell in zip(table.header, cells, strict=True)}


def _json_rows(text: str) -> Iterator[tuple[int, Any]]:
    """Values one after another, whether on a line each, spread over lines, or in one array."""
    decoder = json.JSONDecoder()
    position, end = _skip(text, 0), len(text.rstrip())
    if text.startswith("[", position) and text.endswith("]", 0, end):
        position, end = position + 1, end - 1
    line, counted = 1, 0
    while (position := _skip(text, position)) < end:
        line += text.count("\n", counted, position)
        counted = position
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            yield line, BadRow(f"it is not valid JSON ({getattr(error, 'msg', 'too deep')})")
            following = _LINE_START.search(text, position)
            position = following.end() if following else end
            continue
        is_wrapper = isinstance(value, dict) and isinstance(value.get(_WRAPPER), list)
        for row in value[_WRAPPER] if is_wrapper else [value]:
            yield line, row


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN_VALUES.match(text, position)
    return gap.end() if gap else position


def _yaml_rows(path: Path) -> Iterator[tuple[int, Any]]:
    try:
        documents = list(yaml.compose_all(read_text(path), yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise UnreadableFile(path, " ".join(str(error).split())) from None
    for document in documents:
        if isinstance(document, yaml.MappingNode):
            document = next((v for k, v in document.value if k.value == _WRAPPER), document)
        for node in document.value if isinstance(document, yaml.SequenceNode) else [document]:
            if node.value == "":
                continue
            try:
                yield node.start_mark.line + 1, _yaml_row(node)
            except (yaml.YAMLError, ValueError, TypeError) as error:
                yield node.start_mark.line + 1, BadRow(" ".join(str(error).split()))


def _yaml_row(node: Any) -> Any:
    list(expanded_nodes(node))
    row = yaml.SafeLoader("").construct_document(node)
    if isinstance(row, dict):
        for key, value in node.value:
            # YAML would read the answers `no`, `007` and `1:30` as False, 7 and 90.
            if isinstance(value, yaml.ScalarNode) and row.get(key.value) is not None:
                if not _is_json(value.value, row[key.value]):
                    row[key.value] = value.value
    return msgspec.to_builtins(row, str_keys=True)


def _is_json(spelling: str, value: Any) -> bool:
    return isinstance(value, bool | int | float) and json.dumps(value) == spelling
