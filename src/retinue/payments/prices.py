"""What served agents and tools cost, and which requests that applies to."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from retinue import Agent, ConfigurationError, RetinueError
from retinue.core.net.guard import USER, Scope
from retinue.payments.terms import Asset, check_address, check_amount

_AGENT_ROUTE = re.compile(
    r"/v1/agents/([^/]+)/(ag-ui|ai-sdk|a2a|conversations/[^/]+/(turns|regenerate|calls))"
)
_FREE_ROUTE = re.compile(
    r"/v1/knowledge/(documents/.+|search|folders)"
    r"|/v1/agents/[^/]+/conversations/[^/]+"
    r"(/(resume|cancel|fork|pending/[^/]+|autonomy|takeover|say|feedback))?"
    r"|/v1/users/.+|/v1/conversations/prune"
    r"|/v1/agents/[^/]+/ai-sdk/[^/]+/cancel"
    # These can begin turns, but only for an application or staff, whose roles the server checks.
    r"|/v1/agents/[^/]+/(signals/.+|dead-letters/(retry|discard))"
    r"|/v1/agents/[^/]+/conversations/[^/]+/(notify|schedules/.+)"
)
_READS = ("GET", "HEAD", "OPTIONS")
_COMPLETIONS = "/v1/chat/completions"
_FREE_A2A_METHODS = ("GetTask", "ListTasks", "CancelTask", "SubscribeToTask")


class Unpriced(RetinueError):
    """A request is known neither to cost something nor to be free, so it is refused."""


class Prices(Struct, frozen=True, forbid_unknown_fields=True):
    """A price list, in the asset's smallest unit.

    Attributes:
        facilitator: Its URL.
        agents: By name, the price of a message.
        tools: By name, the price of calling one directly. The default is its agent's.
        free_for: Roles that do not pay.
        walk_in: Whether the priced routes are also served under `/paid`, with no token.
        rpc: The network's JSON-RPC URL, to learn of settlements whose answer was lost.
    """

    asset: Asset
    pay_to: str
    facilitator: str
    agents: dict[str, int] = field(default_factory=dict)
    tools: dict[str, int] = field(default_factory=dict)
    free_for: tuple[str, ...] = ()
    walk_in: bool = False
    rpc: str = ""

    def __post_init__(self) -> None:
        check_address(self.pay_to, "`pay_to`")
        if isinstance(self.free_for, str):
            raise ConfigurationError("`free_for` is a list of roles.")
        if not self.asset.name:
            raise ConfigurationError("To charge, give the asset its EIP-712 `name` and `version`.")
        for name, amount in (*self.agents.items(), *self.tools.items()):
            check_amount(amount, f"The price of {name}")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Prices":
        """From a YAML or JSON file."""
        import yaml

        try:
            # Every value is read as text, or YAML would take an address for a number.
            data = yaml.load(Path(path).read_bytes(), yaml.BaseLoader)
            return msgspec.convert(data, cls, strict=False)
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise ConfigurationError(f"Cannot read the prices in {path}: {error}") from None

    def check(self, agents: Iterable[Agent]) -> None:
        """Refuse a name that is not served, since what was meant would be free."""
        setups = {agent.name: agent.setup for agent in agents}
        tools = {name for setup in setups.values() for name in setup.tools.tools}
        if any(setup.tools.toolsets or setup.handoffs for setup in setups.values()):
            tools |= self.tools.keys()
        for kind, priced, served in (("agent", self.agents, setups), ("tool", self.tools, tools)):
            if unknown := sorted(priced.keys() - served):
                raise ConfigurationError(
                    f"The {kind} {unknown[0]!r} has a price, and is not served. "
                    f"Served: {', '.join(sorted(served)) or 'none'}."
                )

    def for_server(self, scope: Scope, body: bytes) -> int:
        """The price of a request to a `Server`. Raises `ValueError` if the body does not tell."""
        if scope["type"] == "websocket":
            return max((*self.agents.values(), *self.tools.values()), default=0)
        path = _route_of(scope)
        if scope["method"] in _READS or _FREE_ROUTE.fullmatch(path):
            return 0
        route = _AGENT_ROUTE.fullmatch(path)
        if scope["method"] != "POST" or not (route or path == _COMPLETIONS):
            raise Unpriced("This route has no price, and is not known to be free.")
        if route is None:
            return self.agents.get(_field(body, "model"), 0)
        if route[2] == "a2a" and _field(body, "method") in _FREE_A2A_METHODS:
            return 0
        if route[2] == "ag-ui" and _value(body, "messages") == [] and not _value(body, "resume"):
            # It only loads a thread.
            return 0
        of_agent = self.agents.get(route[1], 0)
        if route[3] != "calls":
            return of_agent
        if scope.get(USER) is None:
            return self.tools.get(_field(body, "tool"), 0)
        if not {"tools", "admin"} & set(scope[USER].roles):
            # The server is about to refuse it.
            return 0
        return self.tools.get(_field(body, "tool"), of_agent)

    def for_mcp(self, scope: Scope, body: bytes) -> int:
        """The price of a request to an `mcp_app`, which serves one agent."""
        if scope.get("method") != "POST" or _field(body, "method") != "tools/call":
            return 0
        return self.tools.get(_field(body, "params", "name"), max(self.agents.values(), default=0))


def named_message(scope: Scope, body: bytes) -> bytes | None:
    """What a request to a `Server` asks, if it has an id under which the server runs it once.

    It leaves out what clients change when they send again, such as the id of a JSON-RPC request.
    """
    path = _route_of(scope)
    if path == _COMPLETIONS:
        key = dict(scope["headers"]).get(b"idempotency-key")
        return key + b" " + body if key else None
    route = _AGENT_ROUTE.fullmatch(path)
    if route is None or route[3] in ("calls", "regenerate"):
        return None
    asked = _value(body)
    id = asked.get("id")
    if route[2] == "a2a":
        asked = _value(body, "params", "message")
        id = _field(body, "params", "message", "messageId")
    elif route[2] == "ag-ui":
        # The protocol gives every message an id.
        id = None if asked.get("resume") else asked.get("threadId")
        asked = [id, asked.get("messages"), *filter(None, [asked.get("forwardedProps")])]
    elif route[2] == "ai-sdk" and (
        asked.get("messageId") or asked.get("trigger") == "regenerate-message"
    ):
        # These edit, regenerate or decide, and each such request is new work.
        id = None
    return msgspec.json.encode(asked, order="sorted") if id else None


def _route_of(scope: Scope) -> str:
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    # The router's patterns end in `$`, which lets a line feed follow.
    path = path.removesuffix("\n")
    return path.removesuffix("/") if path.endswith("/a2a/") else path


def _value(body: bytes, *path: str) -> Any:
    value: Any = msgspec.json.decode(body, type=dict)
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _field(body: bytes, *path: str) -> str:
    value = _value(body, *path)
    return value if isinstance(value, str) else ""
