"""JSON and JSON Lines files."""

import json
import os
import re
from itertools import islice
from typing import Any

from retinue import ToolError, tool
from retinue._support.decoding import read_text
from retinue.core.text import shorten
from retinue.core.tools import SchemaValidator
from retinue.tools.formats.data import MAX_FILE_BYTES, load_data, queried
from retinue.tools.support.limited import limited
from retinue.tools.support.output import listing
from retinue.tools.support.toolkit import check_suffix, explained
from retinue.tools.support.workspace import InFolder, edit_lock

_SAMPLED_ITEMS = 200
_MAX_PATHS = 2_000


class JSON(InFolder):
    """Explores, queries, checks and changes JSON and JSON Lines files."""

    requires = ("formats", "jmespath")

    @tool(effect="read", untrusted=True)
    @limited(15)
    def json_outline(self, path: str) -> str:
        """Show the structure of a JSON file: each path in it, with its type and an example."""
        found: dict[str, str] = {}
        _outline(load_data(self.workspace, path), "", found)
        lines = (f"{place or '@'}: {about}" for place, about in found.items())
        return listing(lines, empty="", more="Use json_query with keys(@).")

    @tool(effect="read", untrusted=True)
    @limited(15, "jmespath")
    def json_query(self, path: str, query: str) -> str:
        """Select from a JSON or JSON Lines file.

        Args:
            query: JMESPath, such as items[?price > `10`].name or sum(items[].price).
        """
        return queried(load_data(self.workspace, path), query)

    @tool(effect="read", untrusted=True)
    @limited(15, "jsonschema")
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
        with edit_lock:
            source = read_text(self.workspace.file(path, limit=MAX_FILE_BYTES))
            # As floats, the file's other numbers would be rounded. So each is held as a marked
            # string, and is written back with the digits that it had.
            mark = os.urandom(8).hex()
            with explained(ValueError, about=path):
                data = parent = json.loads(source, parse_float=lambda digits: mark + digits)
            try:
                for key in keys[:-1]:
                    parent = (
                        parent.setdefault(str(key), {}) if type(parent) is dict else parent[key]
                    )
                parent[str(keys[-1]) if type(parent) is dict else keys[-1]] = value
            except (LookupError, TypeError):
                raise ToolError(f"{keys} leads nowhere in {path}.") from None
            indent = re.search(r"\n([ \t]+)", source)
            text = json.dumps(data, ensure_ascii=False, indent=indent[1] if indent else None)
            text = re.sub(f'"{mark}([^"]*)"', r"\1", text)
            return self.workspace.save(path, f"{text}\n".encode(), replace=True)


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
        found[place] = shorten(json.dumps(value, ensure_ascii=False, default=str), 60)
