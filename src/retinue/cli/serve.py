"""`retinue serve`."""

from __future__ import annotations

import argparse
import os
import secrets
from typing import TYPE_CHECKING
from urllib.parse import quote

from retinue import ConfigurationError
from retinue import server as serving
from retinue._support.listening import listen, url_of
from retinue.cli.channels import (
    WEBHOOK_PATH,
    add_channel_options,
    build_gateway,
    refuse_channel_options,
)
from retinue.cli.loading import parse_limits
from retinue.cli.options import EVERY_ADDRESS, allowed_hosts
from retinue.cli.payments import admit_walk_ins, paywalls
from retinue.cli.worker import add_shared_options, load_agents, temporal_of
from retinue.core.net.guard import LOOPBACK_HOSTS, Authenticate
from retinue.server import JWT, Library, ServerLimits, Users

if TYPE_CHECKING:
    from retinue.server import Server


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared_options(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    parser.add_argument("--reload", action="store_true", help="restart when the code changes")
    parser.set_defaults(token=None)
    parser.add_argument("--users", metavar="FILE", help="a YAML file of users, roles and tenants")
    parser.add_argument("--jwt-audience", metavar="NAME", help="for $RETINUE_JWT_KEY")
    parser.add_argument("--jwt-issuer", metavar="URL", help="for $RETINUE_JWT_KEY")
    parser.add_argument(
        "--jwt-tenant-claim", metavar="NAME", help="the claim that must name each user's tenant"
    )
    for option, metavar, summary in (
        ("--allow-host", "NAME", "a name under which the server is reached"),
        ("--allow-origin", "URL", "a web origin whose pages may call it"),
        ("--allow-folder", "DIR", "a folder under which an admin may have files indexed"),
        ("--server-limit", "NAME=N", f"one of: {', '.join(ServerLimits.__struct_fields__)}"),
    ):
        parser.add_argument(option, metavar=metavar, action="append", default=[], help=summary)
    parser.add_argument("--prices", metavar="FILE", help="charge for agents and tools, over x402")
    add_channel_options(parser)


def run(arguments: argparse.Namespace) -> None:
    if not arguments.channel:
        refuse_channel_options(arguments)
    if arguments.reload:
        _serve_with_reloading(arguments)
        return
    server = build_server(arguments)
    if arguments.channel:
        gateway = build_gateway(next(iter(server.agents.values())), arguments)
        server.mount(WEBHOOK_PATH, gateway.webhooks, lifespan=gateway)
    run_server(server, arguments)


def _serve_with_reloading(arguments: argparse.Namespace) -> None:
    from retinue.cli.reloading import run_with_reloading

    if "cli" in (arguments.channel or ()):
        raise ConfigurationError("--reload cannot be used with --cli, which reads standard input.")
    arguments.reload = False
    # The port and the token are chosen once, so that an open console survives each restart.
    with listen(arguments.host, arguments.port) as listener:
        arguments.port = listener.getsockname()[1]
    if not (os.environ.get("RETINUE_TOKEN", "").strip() or _authentication(arguments)):
        arguments.token = secrets.token_urlsafe(24)
    agent_files = [target.rsplit(":", 1)[0] for target in arguments.agents]
    files = [*agent_files, *(arguments.mcp or ()), arguments.users, arguments.prices]
    run_with_reloading(arguments, filter(None, files))


def build_server(arguments: argparse.Namespace) -> Server:
    """The server that the arguments describe."""
    hosts = allowed_hosts(arguments.host, arguments.allow_host)
    agents = load_agents(arguments)
    server = serving.Server(
        agents,
        store=arguments.store,
        token=arguments.token,
        auth=_authentication(arguments),
        hosts=hosts,
        origins=arguments.allow_origin,
        limits=parse_limits(arguments.server_limit, ServerLimits),
        library=Library(arguments.library, folders=arguments.allow_folder),
        temporal=temporal_of(arguments) if arguments.temporal else None,
        wrappers=paywalls(arguments.prices, agents),
    )
    admit_walk_ins(server, arguments.prices, hosts)
    return server


def run_server(server: Server, arguments: argparse.Namespace) -> None:
    """Listen, say where, and serve until stopped."""
    from retinue.server.running import serve

    listener = listen(arguments.host, arguments.port)
    host = "127.0.0.1" if arguments.host in EVERY_ADDRESS else arguments.host
    link = f"{url_of(host, listener)}/"
    if server.token and not os.environ.get("RETINUE_TOKEN", "").strip():
        link += f"#token={quote(server.token)}"
    lines = [f"Serving {', '.join(server.agents)} at {link}"]
    if arguments.host in EVERY_ADDRESS and not arguments.allow_host:
        lines.append(f"It answers as {', '.join(LOOPBACK_HOSTS)}. Add names with --allow-host.")
    serve(server, listener, lambda: print(*lines, sep="\n", flush=True))


def _authentication(arguments: argparse.Namespace) -> list[Authenticate]:
    ways: list[Authenticate] = [Users(arguments.users)] if arguments.users else []
    if key := os.environ.get("RETINUE_JWT_KEY"):
        audience, issuer = arguments.jwt_audience, arguments.jwt_issuer
        claim = arguments.jwt_tenant_claim
        ways.append(JWT(key, audience=audience, issuer=issuer, tenant_claim=claim))
    elif arguments.jwt_audience or arguments.jwt_issuer or arguments.jwt_tenant_claim:
        raise ConfigurationError("Set RETINUE_JWT_KEY: a secret, a public key or a JWKS URL.")
    return ways
