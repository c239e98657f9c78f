"""Reading and writing YAML, so that each value keeps its type and its digits."""

import re
from decimal import Decimal
from typing import Any

import yaml

from retinue._support.yaml_nodes import ModernLoader
from retinue.tools.formats.numbers import parse_number, with_digits

_FLOAT = "tag:yaml.org,2002:float"
_NUMBER_SINCE_1_2 = re.compile(r"([-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?|0o[0-7]+)$")


class _Loader(ModernLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


def _read_float(loader: Any, node: Any) -> Any:
    value = ModernLoader.yaml_constructors[_FLOAT](loader, node)
    has_digits = isinstance(value, float) and node.value[-1].isdigit()
    return parse_number(node.value.replace("_", "")) if has_digits else value


def _write_float(dumper: Any, number: Decimal) -> Any:
    # YAML 1.1 takes a number without a point for text.
    digits, e, exponent = str(number).lower().partition("e")
    point = "" if "." in digits else ".0"
    return dumper.represent_scalar(_FLOAT, digits + point + e + exponent)


_Loader.add_constructor(_FLOAT, _read_float)
_Dumper.add_representer(Decimal, _write_float)
# So that a text such as `1e3` or `089` is written in quotes.
_Dumper.add_implicit_resolver(_FLOAT, _NUMBER_SINCE_1_2, list("-+.0123456789"))


def read_yaml(text: str) -> Any:
    """Several documents make a list."""
    documents = list(yaml.load_all(text, _Loader))
    return documents[0] if len(documents) == 1 else documents


def yaml_text(data: Any) -> str:
    return yaml.dump(with_digits(data, Decimal), None, _Dumper, sort_keys=False, allow_unicode=True)
