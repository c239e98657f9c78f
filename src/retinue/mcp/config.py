"""The `mcpServers` file that other MCP hosts use too."""

import json
import os
import re
from pathlib import Path
from typing import Any, Unpack

import msgspec
from msgspec import Struct

from retinue import ConfigurationError
from retinue._support.extras import needs_extra
from retinue._support.private import keep_private
from retinue.mcp.settings import MCPOptions, StrPath
from retinue.mcp.toolkit import MCPToolkit

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
# Editors allow comments and trailing commas. Strings match first, so that they stay as they are.
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[}\]])")


class _Entry(Struct, rename="camel"):
    command: str | list[str] = ""
    args: list[str | int | float] = []
    env: dict[str, str | int | float | bool] | None = None
    cwd: str | None = None
    url: str = ""
    server_url: str = ""
    http_url: str = ""
    type: str = ""
    headers: dict[str, str] | None = None
    oauth: bool | dict[str, Any] = False
    include: list[str] | None = None
    include_tools: list[str] | None = None
    exclude: list[str] = []
    exclude_tools: list[str] = []
    disabled_tools: list[str] = []
    prefix: str = ""
    trusted: bool | None = None
    optional: bool | None = None
    shared: bool | None = None
    max_users: int | None = None
    overrides: dict[str, dict[str, Any]] | None = None


def load_servers(path: StrPath, **options: Unpack[MCPOptions]) -> list[MCPToolkit]:
    """A toolkit for each server in the file that is not disabled. `options` are their defaults."""
    toolkits = []
    for name, entry in _read(Path(path).expanduser()).items():
        if isinstance(entry, dict) and (entry.get("disabled") or entry.get("enabled") is False):
            continue
        try:
            toolkits.append(_toolkit(name, msgspec.convert(_expanded(entry), _Entry), options))
        except ValueError as error:
            raise ConfigurationError(f"{path}, server {name!r}: {error}") from None
    return toolkits


def _read(file: Path) -> dict[str, Any]:
    # Such files often hold keys.
    keep_private(file)
    try:
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))
        text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
        document = json.loads(_TRAILING_COMMA.sub(r"\1", text))
    except OSError as error:
        raise ConfigurationError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{file} is not valid JSON: {error}.") from None
    for key in ("mcpServers", "servers"):
        if isinstance(document, dict) and isinstance(document.get(key), dict):
            return dict(document[key])
    raise ConfigurationError(f'{file} needs an object "mcpServers", with a server under each name.')


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    if isinstance(value, str) and "${input:" in value:
        raise ConfigurationError("Replace ${input:...} by an environment variable, as in ${NAME}.")
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(found: re.Match[str]) -> str:
    name, default = found.groups()
    if default is None and name not in os.environ:
        raise ConfigurationError(f"Set the environment variable {name}.")
    return os.environ.get(name) or default or ""


def _toolkit(name: str, entry: _Entry, common: MCPOptions) -> MCPToolkit:
    url = entry.url or entry.server_url or entry.http_url
    if bool(url) == bool(entry.command):
        raise ConfigurationError('Give either "command" or "url".')
    env = {k: v if isinstance(v, str) else json.dumps(v) for k, v in (entry.env or {}).items()}
    own: dict[str, Any] = {
        "env": None if url else env,
        "cwd": entry.cwd and os.path.expanduser(entry.cwd),
        "headers": entry.headers,
        "auth": _browser_sign_in() if entry.oauth else None,
        "transport": "sse" if entry.type.lower() == "sse" else None,
        "exclude": [*entry.exclude, *entry.exclude_tools, *entry.disabled_tools],
        "prefix": entry.prefix,
        "overrides": entry.overrides,
    }
    options: Any = {**common, **{key: value for key, value in own.items() if value}, "name": name}
    for key in ("trusted", "optional", "shared", "max_users"):
        if (value := getattr(entry, key)) is not None:
            options[key] = value
    for included in (entry.include_tools, entry.include):
        if included is not None:
            options["include"] = included
    return MCPToolkit(_command(entry), url=url, **options)


def _command(entry: _Entry) -> list[str] | str:
    arguments = [str(argument) for argument in entry.args]
    if isinstance(entry.command, list):
        return [*entry.command, *arguments]
    program = os.path.expanduser(entry.command)
    return [program, *arguments] if arguments or os.path.exists(program) else program


def _browser_sign_in() -> Any:
    with needs_extra("mcp"):
        from mcp.client.oauth import BrowserAuth
    return BrowserAuth("Retinue")
