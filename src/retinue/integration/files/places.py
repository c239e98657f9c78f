"""Saying where in a file a mistake is: at which key, and on which line."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from retinue import ConfigurationError

_PART = re.compile(r"\[(\d+)\]|([^.\[\]]+)")


class FileError(ConfigurationError):
    """A mistake that already names its file and key."""


class Place:
    """The key of a file that is being read, such as `roles[0].never`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._key = ""

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Go down to a key, and report any mistake as being there."""
        outer = self._key
        self._key += "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        try:
            yield
        except FileError:
            raise
        except ConfigurationError as error:
            raise mistake(self.path, str(error), self._key.removeprefix(".")) from error
        finally:
            self._key = outer

    def each(self, items: Iterable[Any], build: Callable[[Any], Any]) -> list[Any]:
        """Build each item of the list that is here, and report a mistake at its position."""
        built = []
        for position, item in enumerate(items):
            with self.at(position):
                built.append(build(item))
        return built


def mistake(path: Path, problem: str, key: str) -> FileError:
    """The error for a problem at a key."""
    line = _line_of(path, key) if key else None
    where = f"{path}, line {line}" if line else str(path)
    return FileError(f"{where}: {problem}" + (f" - at `{key}`" if key else ""))


def _line_of(path: Path, key: str) -> int | None:
    """The line of a key or, if the file lacks it, of the nearest one above it."""
    try:
        data = path.read_bytes()
        # JSON is YAML too, unless it is indented with tabs.
        is_json = path.suffix.lower() == ".json"
        node = yaml.compose(data.replace(b"\t", b" ") if is_json else data, yaml.SafeLoader)
    except (OSError, yaml.YAMLError, RecursionError):
        return None
    line = None
    for index, name in _PART.findall(key):
        if isinstance(node, yaml.SequenceNode) and index and int(index) < len(node.value):
            node = marked = node.value[int(index)]
        elif isinstance(node, yaml.MappingNode):
            marked, node = next((p for p in node.value if p[0].value == name), (None, None))
        else:
            break
        if marked is not None:
            line = marked.start_mark.line + 1
    return line
