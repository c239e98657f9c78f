"""The `mcp` and `policy` keys of an agent file."""

import re
from typing import Any

from msgspec import UNSET

from retinue import Approval, ConfigurationError
from retinue._support.private import keep_private
from retinue.integration.files.building import Builder
from retinue.integration.files.entries import PolicyEntry, RuleEntry, given_keys

_VERDICTS = ("allow", "ask", "deny")
_ONLY_FOR = {"reason": ("ask", "deny"), "approval": ("ask",), "waive": ("allow",)}


def mcp_servers(given: str | dict[str, dict[str, Any]], builder: Builder) -> Any:
    """The toolkits of an `mcpServers` file, or of servers by name."""
    if isinstance(given, str):
        return builder.code("retinue.mcp:load_servers")(builder.folder / given)
    if any(key in options for options in given.values() for key in ("env", "headers", "auth")):
        # The file may then hold a key, as an `mcpServers` file may.
        keep_private(builder.path)
    toolkits = []
    for name, options in given.items():
        with builder.at(name):
            toolkits.append(_server(name, dict(options), builder))
    return toolkits


def _server(name: str, options: dict[str, Any], builder: Builder) -> Any:
    built: dict[str, Any] = {"name": name}
    words = {}
    # A program's name is looked for on the PATH, so it is not read as a path beside the file.
    for key, hint in (("command", str | list[str | int]), ("args", list[str | int])):
        if key in options:
            words[key] = builder.value_at(key, options.pop(key), hint)
    if words:
        command = words.get("command")
        if command is None:
            raise ConfigurationError("`args` goes with a `command`.")
        if isinstance(command, list) or "args" in words:
            parts = command if isinstance(command, list) else [command]
            command = [str(word) for word in (*parts, *words.get("args", ()))]
        built["command"] = command
        options.setdefault("cwd", ".")
    return builder.call(builder.code("retinue.mcp:MCPToolkit"), options, **built)


def policy_of(entry: PolicyEntry, builder: Builder) -> Any:
    """The `Policy` that an entry describes."""
    with builder.at("rules"):
        rules = builder.each(entry.rules, lambda rule: _rule(rule, builder))
    with builder.at("autonomy"):
        level = entry.autonomy
        autonomy = builder.code(level) if level and ":" in level else level
        policy = builder.code("retinue.quality:Policy")
        return policy(*rules, default=entry.default, autonomy=autonomy, provenance=entry.provenance)


def _rule(entry: RuleEntry, builder: Builder) -> Any:
    options = given_keys(entry, UNSET)
    verdicts = [verdict for verdict in _VERDICTS if verdict in options]
    if len(verdicts) != 1:
        raise ConfigurationError("A rule has exactly one of `allow`, `ask` and `deny`.")
    (verdict,) = verdicts
    for key, verdicts_with_it in _ONLY_FOR.items():
        if key in options and verdict not in verdicts_with_it:
            raise ConfigurationError(f"A rule with `{verdict}` has no `{key}`.")
    if entry.approval is not UNSET:
        with builder.at("approval"):
            options["approval"] = builder.call(Approval, entry.approval)
    if entry.when is not UNSET:
        with builder.at("when"):
            options["when"] = builder.code(entry.when)
    for name, wanted in options.get("arguments", {}).items():
        with builder.at("arguments", name):
            options["arguments"] = {**options["arguments"], name: _wanted(wanted)}
    tools = options.pop(verdict)
    names = [tools] if isinstance(tools, str) else tools
    return builder.code(f"retinue.quality:{verdict}")(*names, **options)


def _wanted(value: Any) -> Any:
    """A mapping is only ever a pattern, since a misspelt one would make a rule that never fits."""
    if not isinstance(value, dict):
        if isinstance(value, list) and any(isinstance(choice, dict) for choice in value):
            raise ConfigurationError("A list has only plain values. Join patterns with |.")
        return value
    if value.keys() != {"pattern"} or not isinstance(value["pattern"], str):
        raise ConfigurationError("Give a value, a list of values, or {pattern: ...}.")
    try:
        return re.compile(value["pattern"])
    except re.error as error:
        raise ConfigurationError(f"That is not a regular expression: {error}.") from None
