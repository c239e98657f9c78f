"""`retinue payments`, and the `--prices` option of the commands that serve."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from retinue import Agent, ConfigurationError, payments
from retinue.channels.cli.display import printable
from retinue.cli.loading import refuse_missing_store, refuse_options
from retinue.cli.options import add_conversation_option, add_json_option, add_limit_option
from retinue.core.net.guard import LOOPBACK_HOSTS, App, Guard
from retinue.core.stores import default_store
from retinue.core.text import json_text
from retinue.payments import Account, ChainBroken, Payment, Prices, Seal
from retinue.payments.export import as_data, write_csv
from retinue.payments.node import nodes_for

if TYPE_CHECKING:
    from retinue.server import Server

WALK_IN_PATH = "/paid"
_FAILED_STATUS = 1
_OPTIONS_BY_ACTION = {
    "list": ("conversation", "limit", "json"),
    "verify": ("anchor",),
    "export": ("conversation", "format"),
    "reconcile": ("rpc",),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=_OPTIONS_BY_ACTION, default="list")
    parser.add_argument("--store", help="a store's URL (default: $RETINUE_STORE, or your own)")
    add_conversation_option(parser, "list or export only this conversation's")
    add_limit_option(parser, "list only the latest N")
    add_json_option(parser)
    parser.add_argument("--format", choices=("jsonl", "csv"), help="of an export (default: jsonl)")
    parser.add_argument("--anchor", metavar="SEAL", help="what an earlier verify printed")
    parser.add_argument("--rpc", metavar="NETWORK=URL", action="append", default=[])


async def run(arguments: argparse.Namespace) -> int:
    options = {name for names in _OPTIONS_BY_ACTION.values() for name in names}
    unused = sorted(options.difference(_OPTIONS_BY_ACTION[arguments.action]))
    refuse_options(arguments, unused, f"on `{arguments.action}`")
    account = Account(arguments.store or default_store())
    refuse_missing_store(account.store)
    if arguments.action == "verify":
        return await _verify(account, arguments.anchor)
    if arguments.action == "reconcile":
        return await _reconcile(account, arguments.rpc)
    if arguments.action == "export" and arguments.format != "csv":
        await account.verify()
        async for seal, payment in account.history():
            if arguments.conversation in (None, payment.conversation):
                print(json_text({"seal": _seal_text(seal), **as_data(payment)}))
        return 0
    found = [
        p for p in await account.payments() if arguments.conversation in (None, p.conversation)
    ]
    if arguments.limit:
        found = found[-arguments.limit :]
    if arguments.action == "export":
        write_csv(found, sys.stdout)
    elif arguments.json:
        print(json_text([as_data(payment) for payment in found]))
    else:
        for payment in found:
            print(printable(_line(payment)))
    return 0


def _line(payment: Payment) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(payment.at))
    approvers = ", ".join(payment.authority.approved_by)
    parts = [
        f"{when}  {payment.direction:<8}  {payment.status:<10}  {payment.outcome or '-':<9}",
        str(payment.terms or payment.detail),
        payment.resource,
        payment.principal and f"for {payment.principal}",
        approvers and f"approved by {approvers}",
        payment.transaction,
    ]
    return "  ".join(filter(None, parts)).replace("\n", " ")


async def _verify(account: Account, anchor: str | None) -> int:
    number, _, hash = (anchor or "0:").partition(":")
    if not number.isdecimal():
        raise ConfigurationError("--anchor takes NUMBER:HASH, as verify prints it.")
    try:
        seal = await account.verify(Seal(int(number), hash))
    except ChainBroken as error:
        print(error, file=sys.stderr)
        return _FAILED_STATUS
    print(f"The records are intact. Their seal is {_seal_text(seal)}")
    return 0


async def _reconcile(account: Account, settings: list[str]) -> int:
    if not settings or not all("=" in setting for setting in settings):
        raise ConfigurationError("Give --rpc NETWORK=URL, as in --rpc eip155:8453=https://…")
    # With the wrong key, what is appended would break the chain.
    await account.verify()
    urls = {network: url for network, _, url in (setting.partition("=") for setting in settings)}
    remaining = await account.reconcile(nodes_for(urls))
    print(f"Payments that remain open: {remaining}")
    return _FAILED_STATUS if remaining else 0


def _seal_text(seal: Seal) -> str:
    return f"{seal.number}:{seal.hash}"


def paywalls(
    path: str | None, agents: Sequence[Agent], *, mcp: bool = False
) -> list[Callable[[App], App]]:
    """The `wrappers` that charge the prices in a file, if one is named."""
    if not path:
        return []
    prices = Prices.read(path)
    price = prices.for_mcp if mcp else None
    return [lambda app: payments.Paywall(app, prices, agents[0].store, price=price)]


def admit_walk_ins(server: Server, path: str | None, hosts: Collection[str]) -> None:
    """Serve the priced routes to callers without a token too, if the file says so."""
    if path and (prices := Prices.read(path)).walk_in:
        store = next(iter(server.agents.values())).store
        paywall = payments.Paywall(server.api, prices, store, only_priced=True)
        names = (*LOOPBACK_HOSTS, *hosts)
        guarded = Guard(paywall, lambda _: None, hosts=names, is_open=lambda _: True)
        server.mount(WALK_IN_PATH, guarded)
