"""Where a YAML file's words must not be lost to YAML's guess at their type.

YAML reads `NO` as false, `01234` as 668 and `1.10` as 1.1. Most keys have a declared type, so a
wrong guess is an error there. A rule's arguments and a server's command have none: the rule would
silently never fit, and the server would get another word. Nor has a role's state.
"""

import re
from collections.abc import Iterator

import yaml

from retinue._support.yaml_nodes import expanded_nodes

_TEXT = "tag:yaml.org,2002:str"
_LIST = "tag:yaml.org,2002:seq"
_GUESSED = (":bool", ":int", ":float", ":timestamp")
# YAML reads these as numbers in base 8 and in base 60.
_CODE_OR_TIME = re.compile(r"[-+]?0\d+|\d+(:\d+)+")


def keep_as_written(root: yaml.Node) -> None:
    """Change the nodes of every agent in a document, before they become values."""
    for node in list(expanded_nodes(root)):
        for arguments in _at(node, "policy", "rules", "*", "arguments"):
            if isinstance(arguments, yaml.MappingNode):
                arguments.value = [(key, _either_way(value)) for key, value in arguments.value]
        for state in (*_at(node, "state"), *_at(node, "hidden")):
            for each in expanded_nodes(state):
                if each.tag.endswith(":int") and _CODE_OR_TIME.fullmatch(each.value):
                    each.tag = _TEXT
        for key in ("command", "args"):
            for words in _at(node, "mcp", "*", key):
                if isinstance(words, yaml.SequenceNode):
                    words.value = [_text(each) or each for each in words.value]


def _at(node: yaml.Node, *path: str) -> Iterator[yaml.Node]:
    """The nodes at a path of keys, in which `*` stands for any key or position."""
    if not path:
        yield node
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if path[0] in ("*", key.value):
                yield from _at(value, *path[1:])
    elif isinstance(node, yaml.SequenceNode) and path[0] == "*":
        for item in node.value:
            yield from _at(item, *path[1:])


def _either_way(wanted: yaml.Node) -> yaml.Node:
    """The values that a rule fits: YAML's reading, and the text. The parameter's type decides."""
    choices = wanted.value if isinstance(wanted, yaml.SequenceNode) else [wanted]
    texts = [text for text in map(_text, choices) if text is not None]
    return yaml.SequenceNode(_LIST, [*choices, *texts]) if texts else wanted


def _text(node: yaml.Node) -> yaml.Node | None:
    """A number, a boolean or a date as it was written. None for anything else."""
    is_guessed = isinstance(node, yaml.ScalarNode) and node.tag.endswith(_GUESSED)
    return yaml.ScalarNode(_TEXT, node.value) if is_guessed else None
