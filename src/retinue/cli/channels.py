"""`retinue channels`. `retinue serve` uses `add_channel_options` and `build_gateway` too."""

from __future__ import annotations

import argparse
import asyncio
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from retinue import Agent, ConfigurationError, channels
from retinue._support.extras import needs_extra
from retinue._support.listening import listen, url_of
from retinue._support.runtime import run_all
from retinue.cli.loading import (
    add_agent_options,
    add_store_option,
    load_agent,
    parse_limits,
    refuse_missing_store,
    refuse_options,
)
from retinue.cli.options import add_json_option
from retinue.core.text import json_text

if TYPE_CHECKING:
    from retinue.channels import Gateway

WEBHOOK_PATH = "/channels"
_BUILT_IN = ("telegram", "slack", "discord", "whatsapp", "email", "cli")
_ACTIONS = {
    "run": "Answer on the channels until stopped.",
    "pair": "Print a code that admits one person within an hour.",
    "paired": "List the people who have paired.",
    "unpair": "Make someone who has paired a stranger again.",
    "aside": "Print what could not be read, answered or delivered, as JSON lines.",
    "resend": "Send a message that was set aside as undelivered.",
    "retry": "Have a turn that was set aside as failed go on.",
}
_LIST_OPTIONS = {
    "allow": ("CHANNEL:ID", "someone who is answered; * stands for any letters"),
    "approver": ("CHANNEL:ID", "someone whose decisions count"),
    "role": ("ROLE=CHANNEL:ID", "an approver who has a role that approvals name"),
    "share": ("TOOL", "a tool whose files are sent with the reply"),
    "channel-limit": ("NAME=N", "such as per_minute=30 or turns=200"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    actions = {}
    for name, summary in _ACTIONS.items():
        actions[name] = action = commands.add_parser(name, help=summary, description=summary)
        action.add_argument("agent", nargs="?", help="module:agent (default: a general assistant)")
        if name == "run":
            add_agent_options(action)
        else:
            add_store_option(action)
    add_json_option(actions["paired"])
    actions["unpair"].add_argument("person", metavar="CHANNEL:ID")
    actions["resend"].add_argument("id")
    actions["retry"].add_argument("id")
    add_channel_options(actions["run"])
    actions["run"].add_argument("--host", help="where webhooks are taken (default: 127.0.0.1)")
    actions["run"].add_argument("--port", type=int, help="default: 8000; 0 takes a free one")


def add_channel_options(parser: argparse.ArgumentParser) -> None:
    """The options that `build_gateway` reads."""
    group = parser.add_argument_group("channels", "Their tokens come from the environment.")
    for name in _BUILT_IN:
        group.add_argument(f"--{name}", dest="channel", action="append_const", const=name)
    group.add_argument("--channel", action="append", metavar="NAME", help="a plug-in's channel")
    for name, (metavar, summary) in _LIST_OPTIONS.items():
        group.add_argument(f"--{name}", metavar=metavar, action="append", default=[], help=summary)
    group.add_argument("--approvals", metavar="CHANNEL:CHAT", help="where approvals are asked")
    group.add_argument("--no-stream", action="store_true", help="send answers only when whole")
    group.add_argument("--no-steer", action="store_true", help="give each message its own turn")


def refuse_channel_options(arguments: argparse.Namespace) -> None:
    """Raise if a command that was given no channel has options for one."""
    names = [*_LIST_OPTIONS, "approvals", "no-stream", "no-steer"]
    refuse_options(arguments, names, "without a channel, such as --telegram")


def build_gateway(agent: Agent, arguments: argparse.Namespace) -> Gateway:
    """The gateway that the arguments describe."""
    names = list(dict.fromkeys(arguments.channel or ()))
    if not names:
        raise ConfigurationError(f"Name a channel: --{', --'.join(_BUILT_IN)}.")
    # Whoever writes to this process's input is its owner.
    is_local = "cli" in names
    return channels.Gateway(
        agent,
        names,
        allow=arguments.allow + ["cli:*"] * is_local,
        approvers=arguments.approver + ["cli:local"] * is_local,
        roles=_roles(arguments.role),
        approvals=arguments.approvals,
        share=arguments.share,
        stream=not arguments.no_stream,
        steer=not arguments.no_steer,
        limits=parse_limits(arguments.channel_limit, channels.ChannelLimits),
    )


async def run(arguments: argparse.Namespace) -> None:
    is_serving = arguments.action == "run"
    async with load_agent(arguments.agent, arguments, needs_model=is_serving) as agent:
        if is_serving:
            await _serve(build_gateway(agent, arguments), arguments)
        else:
            # A code may be made before the gateway's first run.
            if arguments.store and arguments.action != "pair":
                refuse_missing_store(agent.store)
            await _manage(channels.Gateway(agent), arguments)


async def _manage(gateway: Gateway, arguments: argparse.Namespace) -> None:
    match arguments.action:
        case "pair":
            print(f"pair {await gateway.access.new_code()}")
        case "paired" if arguments.json:
            print(json_text(await gateway.access.paired()))
        case "paired":
            for person in await gateway.access.paired():
                print(person)
        case "unpair":
            if not await gateway.access.unpair(arguments.person):
                raise ConfigurationError(f"{arguments.person} has not paired.")
        case "aside":
            for item in await gateway.aside.all():
                print(json_text(item))
        case "resend":
            await gateway.resend(arguments.id)
        case "retry":
            await gateway.retry(arguments.id)


async def _serve(gateway: Gateway, arguments: argparse.Namespace) -> None:
    if not gateway.webhooks.hooks:
        refuse_options(arguments, ["host", "port"], "unless a channel takes webhooks")
    _tell(f"{gateway.agent.name} is on {', '.join(gateway.adapters)}.")
    access = gateway.access
    if not (access.allowed.patterns or access.approvers.patterns or await access.paired()):
        _tell("Nobody is allowed yet. Use --allow, or get a code with `retinue channels pair`.")
    work = [gateway.run()]
    if gateway.webhooks.hooks:
        port = 8000 if arguments.port is None else arguments.port
        work.append(_take_webhooks(gateway, arguments.host or "127.0.0.1", port))
    serving = asyncio.create_task(run_all(work))
    loop = asyncio.get_running_loop()
    previous = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(serving.cancel))
    try:
        with suppress(asyncio.CancelledError):
            await serving
    finally:
        signal.signal(signal.SIGTERM, previous)


async def _take_webhooks(gateway: Gateway, host: str, port: int) -> None:
    with needs_extra("server"):
        import uvicorn

    listener = listen(host, port)
    config = uvicorn.Config(
        gateway.webhooks, lifespan="off", log_config=None, access_log=False, server_header=False
    )
    config.load()
    # Its parts, since `serve` would take over the signals.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    for name in gateway.webhooks.hooks:
        _tell(f"Webhooks: {url_of(host, listener)}{WEBHOOK_PATH}/{name}")
    try:
        await server.main_loop()
    finally:
        await server.shutdown([listener])


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _roles(settings: list[str]) -> dict[str, list[str]]:
    roles: dict[str, list[str]] = {}
    for setting in settings:
        role, _, person = setting.partition("=")
        roles.setdefault(role, []).append(person)
    return roles
