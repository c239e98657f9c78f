"""`retinue mcp`."""

import argparse
import inspect
import os
import secrets
import sys
from typing import Any

from retinue import Agent, ConfigurationError, KnowledgeSource
from retinue._support.extras import needs_extra
from retinue._support.listening import listen, url_of
from retinue.channels.cli.display import printable
from retinue.cli.loading import (
    add_agent_options,
    find_agent,
    load_agent,
    load_object,
    refuse_options,
)
from retinue.cli.options import (
    add_conversation_option,
    add_json_option,
    add_limit_option,
    allowed_hosts,
)
from retinue.cli.payments import paywalls
from retinue.core.knowledge import retriever_for
from retinue.core.net.guard import LOOPBACK_HOSTS
from retinue.core.text import json_text
from retinue.core.tools import OPTIONS
from retinue.mcp import mcp_app, search_registry, serve_stdio
from retinue.mcp.registry import OFFICIAL_REGISTRY
from retinue.mcp.serving import as_agent
from retinue.mcp.streams import claim_standard_streams

_DEFAULT_PORT = 8765


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    serve = actions.add_parser("serve", help="publish an agent, a toolkit or a knowledge base")
    serve.add_argument("source", nargs="?", help="module:name (default: --tools and --knowledge)")
    serve.add_argument("--http", action="store_true", help="use Streamable HTTP, and not stdio")
    serve.add_argument("--port", type=int, help=f"implies --http (default: {_DEFAULT_PORT})")
    serve.add_argument("--prices", metavar="FILE", help="charge over x402; implies --http")
    serve.add_argument("--host", help="the address to listen on")
    serve.add_argument("--allow-host", action="append", default=[], metavar="NAME")
    serve.add_argument("--allow-origin", action="append", default=[], metavar="URL")
    add_conversation_option(serve, "with stdio: continue this conversation")
    serve.add_argument(
        "--client-approvals",
        action=argparse.BooleanOptionalAction,
        help="let the client approve its own calls (default: with stdio, and not with HTTP)",
    )
    add_agent_options(serve)
    search = actions.add_parser("search", help="search the MCP registry")
    search.add_argument("query", help="part of a server's name")
    add_limit_option(search, "the most to list (default: 20)")
    search.add_argument("--registry", default=OFFICIAL_REGISTRY, metavar="URL")
    add_json_option(search)


def run(arguments: argparse.Namespace) -> Any:
    if arguments.action == "search":
        return _search(arguments)
    if arguments.http or arguments.prices or arguments.port is not None:
        refuse_options(arguments, ["conversation"], "over HTTP")
        return _serve_http(_load(arguments), arguments)
    refuse_options(arguments, ["host", "allow-host", "allow-origin"], "without --http")
    # The user's module may print as it is imported.
    claim_standard_streams()
    approvals = arguments.client_approvals is not False
    return serve_stdio(_load(arguments), conversation=arguments.conversation, approvals=approvals)


def _load(arguments: argparse.Namespace) -> Agent:
    target: str | None = arguments.source
    found: Any = []
    if target and target.lower().endswith((".yaml", ".yml", ".json")):
        found = find_agent(target)
    elif target:
        found = load_object(target)
        if inspect.isclass(found) or _is_factory(found):
            found = found()
    elif arguments.knowledge:
        found = retriever_for(KnowledgeSource("knowledge", path=arguments.knowledge))
        arguments.knowledge = None
    elif not (arguments.tools or arguments.mcp):
        raise ConfigurationError("Say what to serve: module:name, --tools, --knowledge or --mcp.")
    return load_agent(as_agent(found), arguments, needs_model=False)


def _is_factory(found: Any) -> bool:
    return inspect.isfunction(found) and not hasattr(found, OPTIONS)


def _serve_http(agent: Agent, arguments: argparse.Namespace) -> None:
    with needs_extra("mcp"):
        import uvicorn

    token = os.environ.get("RETINUE_TOKEN", "").strip()
    if not token:
        token = secrets.token_urlsafe(24)
        print(f"RETINUE_TOKEN is not set, so the token is {token}", file=sys.stderr)
    host = arguments.host or "127.0.0.1"
    port = _DEFAULT_PORT if arguments.port is None else arguments.port
    hosts = [*LOOPBACK_HOSTS, *allowed_hosts(host, arguments.allow_host)]
    wrappers = paywalls(arguments.prices, [agent], mcp=True)
    origins, approvals = arguments.allow_origin, arguments.client_approvals
    app = mcp_app(
        agent, token=token, hosts=hosts, origins=origins, wrappers=wrappers, approvals=approvals
    )
    listener = listen(host, port)
    print(f"Serving MCP at {url_of(host, listener)}/mcp", file=sys.stderr)
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])


async def _search(arguments: argparse.Namespace) -> None:
    found = await search_registry(
        arguments.query, limit=arguments.limit or 20, registry=arguments.registry
    )
    if arguments.json:
        print(json_text(found))
        return
    for entry in found:
        print(printable(f"{entry.name} {entry.version}\n  {entry.description}"))
        if entry.config:
            print(printable(f"  {json_text(entry.config)}"))
    if not found:
        print("No server's name contains that.", file=sys.stderr)
