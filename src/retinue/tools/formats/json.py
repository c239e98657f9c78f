"""JSON and JSON Lines files."""

import json
import re
from collections import Counter
from itertools import islice
from typing import Any

from retinue import ToolError, tool
from retinue.core.text import shorten
from retinue.core.tools import SchemaValidator
from retinue.tools.formats.data import MAX_FILE_BYTES, load_data, queried
from retinue.tools.formats.numbers import exact_json, parse_number
from retinue.tools.support.editing import editing
from retinue.tools.support.limited import limited
from retinue.tools.support.output import listing
from retinue.tools.support.toolkit import check_suffix, explained
from retinue.tools.support.workspace import InFolder

_SAMPLED_ITEMS = 200
_MAX_PATHS = 2_000


class JSON(InFolder):
    """Explores, queries, checks and changes JSON and JSON Lines files."""

    requires = ("formats", "jmespath")

    @tool(effect="read", untrusted=True)
    @limited(30)
    def json_outline(self, path: str) -> str:
        """Show the structure of a JSON file: each path in it, with its type and an example."""
        found: dict[str, str] = {}
        _outline(load_data(self.workspace, path), "", found)
        lines = (f"{place or '@'}: {about}" for place, about in found.items())
        return listing(lines, empty="", more="Use json_query with keys(@).")

    @tool(effect="read", untrusted=True)
    @limited(30, "jmespath")
    def json_query(self, path: str, query: str) -> str:
        """Select from a JSON or JSON Lines file.

        Args:
            query: JMESPath, such as items[?price > `10`].name or sum(items[].price).
        """
        return queried(load_data(self.workspace, path), query)

    @tool(effect="read", untrusted=True)
    @limited(30, "jsonschema")
    def json_validate(self, path: str, schema: str) -> str:
        """Check a JSON, YAML or TOML file against a JSON Schema.

        Args:
            schema: The path of the schema's file.
        """
        data = json.dumps(load_data(self.workspace, path), default=str)
        validator = SchemaValidator(schema, load_data(self.workspace, schema))
        try:
            validator.parse(data)
        except ValueError as problems:
            return f"It is not valid. {problems}"
        return "It is valid."

    @tool
    def json_set(self, path: str, keys: list[str | int], value: Any) -> str:
        """Set one value in a JSON file, keeping its order and indentation.

        Args:
            keys: The way to the value, such as ["scripts", "test"] or ["items", 0].
        """
        check_suffix(path, ".json")
        with editing(self.workspace, path, MAX_FILE_BYTES) as file:
            source = file.text
            with explained(ValueError, about=path):
                data = parent = json.loads(
                    source, parse_float=parse_number, object_pairs_hook=_without_repeats
                )
            try:
                for key in keys[:-1]:
                    parent = (
                        parent.setdefault(str(key), {}) if type(parent) is dict else parent[key]
                    )
                parent[str(keys[-1]) if type(parent) is dict else keys[-1]] = value
            except (LookupError, TypeError):
                raise ToolError(f"{keys} leads nowhere in {path}.") from None
            indent = re.search(r"[\r\n]([ \t]+)", source)
            is_escaped = source.isascii() and "\\u" in source
            text = exact_json(data, ensure_ascii=is_escaped, indent=indent[1] if indent else None)
            file.text = file.with_line_ends(f"{text}\n")
        return f"Changed {path}."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An object. Of a key that it has twice, such as `//` for comments, one value would be lost."""
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"An object has the key {key!r} twice. Change this file as text.")
    return members


def _outline(value: Any, place: str, found: dict[str, str]) -> None:
    if len(found) > _MAX_PATHS:
        return
    if isinstance(value, dict):
        found.setdefault(place, "object")
        for key, inner in islice(value.items(), _SAMPLED_ITEMS):
            name = key if str(key).isidentifier() else json.dumps(key, ensure_ascii=False)
            _outline(inner, f"{place}.{name}".removeprefix("."), found)
    elif isinstance(value, list):
        found.setdefault(place, f"list of {len(value):,}")
        for inner in value[:_SAMPLED_ITEMS]:
            _outline(inner, f"{place}[]", found)
    elif found.get(place, "null") == "null":
        found[place] = shorten(exact_json(value), 60)
