"""Finds plug-ins by entry point."""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from retinue.errors import ConfigurationError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_PREFIX = "retinue."
_built_in: dict[str, str] = {}


def list_built_in(group: str, listing: str) -> None:
    """Name a listing whose plug-ins load without a search of all installed packages.

    That search takes about 20 ms and a megabyte, which a program that names only a model is spared.
    """
    _built_in[group] = listing


def _built_in_targets(group: str) -> dict[str, str]:
    return resolve_name(_built_in[group])() if group in _built_in else {}


@cache
def _installed() -> dict[str, dict[str, "EntryPoint"]]:
    from importlib.metadata import distributions

    groups: dict[str, dict[str, EntryPoint]] = {}
    for distribution in distributions():
        for entry in distribution.entry_points:
            if entry.group.startswith(_PREFIX):
                group = groups.setdefault(entry.group.removeprefix(_PREFIX), {})
                group.setdefault(entry.name, entry)
    return groups


def _group(group: str) -> dict[str, "EntryPoint"]:
    """A group's plug-ins by name.

    An entry point in `retinue.listings` that is named for the group adds many at once. It is a
    function that maps each name to `module:attribute`.
    """
    plugins = _installed().get(group, {})
    listing = _installed().get("listings", {}).get(group)
    if listing is None:
        return plugins
    from importlib.metadata import EntryPoint

    listed = listing.load()().items()
    return plugins | {name: EntryPoint(name, target, _PREFIX + group) for name, target in listed}


def plugin_names(group: str) -> list[str]:
    """The plug-ins installed under `retinue.<group>`, without importing any."""
    return sorted({*_group(group), *_built_in_targets(group)})


@cache
def load_plugin(group: str, name: str) -> Any:
    """Import the plug-in registered as `name` under `retinue.<group>`."""
    if target := _built_in_targets(group).get(name):
        return resolve_name(target)
    entry = _group(group).get(name)
    if entry is None:
        present = ", ".join(plugin_names(group)) or "none"
        raise ConfigurationError(
            f"There is no {name!r} among the {_PREFIX}{group} plug-ins. Installed: {present}."
        )
    return entry.load()
