"""A package's names that are imported on first use, so that programs start sooner and smaller."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_names(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for a package. `modules` lists the names in each of its modules."""
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = f"{package}.{homes[name]}"
        # Python locks a module before its package, so threads that began with two modules of one
        # package could wait for each other.
        import_module(module.rpartition(".")[0])
        return getattr(import_module(module), name)

    return find
