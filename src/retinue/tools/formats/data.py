"""Reading and showing tree-shaped data."""

import json
import tomllib
from typing import Any

from retinue._support.decoding import read_text
from retinue.tools.formats.numbers import exact_json, parse_number
from retinue.tools.support.output import bounded
from retinue.tools.support.toolkit import explained
from retinue.tools.support.workspace import Workspace

MAX_FILE_BYTES = 128 * 2**20
JSON_LINES = (".jsonl", ".ndjson")

_decode_json = json.JSONDecoder(parse_float=parse_number).decode


def load_data(workspace: Workspace, path: str) -> Any:
    """A YAML, TOML, JSON Lines or JSON file, by its name. Several documents make a list."""
    import yaml

    from retinue.tools.formats.yaml import read_yaml

    text = read_text(workspace.file(path, limit=MAX_FILE_BYTES))
    name = path.lower()
    with explained(ValueError, yaml.YAMLError, about=path):
        if name.endswith((".yaml", ".yml")):
            return read_yaml(text)
        if name.endswith(".toml"):
            return tomllib.loads(text, parse_float=parse_number)
        if name.endswith(JSON_LINES):
            return [
                _line(number, line)
                for number, line in enumerate(text.split("\n"), 1)
                if line.strip()
            ]
        return _decode_json(text)


def _line(number: int, line: str) -> Any:
    with explained(ValueError, about=f"Line {number}"):
        return _decode_json(line)


def queried(data: Any, expression: str) -> str:
    """What a JMESPath expression selects, as compact JSON."""
    import jmespath

    found = jmespath.search(expression, data)
    text = exact_json(found, separators=(",", ":"))
    return bounded(text, "Select less, as with [:10].")
