"""`retinue conversations`."""

import argparse
import re
import time

import msgspec

from retinue import Archive, ConfigurationError
from retinue.channels.cli.display import call_text, item_text, printable, usage_text
from retinue.cli.loading import refuse_missing_store, refuse_options
from retinue.cli.options import add_json_option, add_limit_option
from retinue.core.stores import ConversationInfo, ConversationKey, default_store
from retinue.core.text import json_text


def configure(parser: argparse.ArgumentParser) -> None:
    actions = ("list", "pending", "search", "show", "export", "delete", "prune")
    parser.add_argument("action", nargs="?", choices=actions, default="list")
    parser.add_argument(
        "subject",
        nargs="?",
        metavar="ID|TEXT|AGE",
        help="what to act on or look for, or an age such as 90d",
    )
    parser.add_argument("--store", help="a store's URL (default: $RETINUE_STORE, or your own)")
    parser.add_argument("--agent", metavar="NAME", help="only this agent's conversations")
    parser.add_argument("--tenant", metavar="NAME", help="prune only this tenant's")
    add_limit_option(parser, "the most to list (default: 50, and all that is pending)")
    add_json_option(parser)


async def run(arguments: argparse.Namespace) -> None:
    archive = Archive(arguments.store or default_store(), arguments.agent)
    if arguments.store:
        refuse_missing_store(archive.store)
    if arguments.subject is None and arguments.action not in ("list", "pending"):
        raise ConfigurationError(f"Say what to {arguments.action}.")
    if arguments.action not in ("list", "search", "pending"):
        refuse_options(arguments, ["limit"], f"on `{arguments.action}`")
    if arguments.action != "prune":
        refuse_options(arguments, ["tenant"], f"on `{arguments.action}`")
    if arguments.action in ("delete", "prune"):
        refuse_options(arguments, ["json"], f"on `{arguments.action}`")
    prefix = arguments.subject or ""
    limit = arguments.limit or 50
    match arguments.action:
        case "list":
            _list(await archive.latest(prefix=prefix, limit=limit), arguments.json)
        case "search":
            _list(await archive.search(arguments.subject, limit=limit), arguments.json)
        case "pending":
            await _pending(archive, prefix, arguments.limit, arguments.json)
        case "show":
            await _show(archive, await _find(archive, arguments.subject), arguments.json)
        case "export":
            print(json_text(await archive.export(await _find(archive, arguments.subject))))
        case "delete":
            await archive.delete(await _find(archive, arguments.subject))
        case "prune":
            age = _seconds(arguments.subject)
            if arguments.tenant == "":
                raise ConfigurationError("Name the tenant, or leave `--tenant` out.")
            pruned = await archive.prune(older_than=age, tenant=arguments.tenant)
            print(f"Deleted {len(pruned)} conversations.")


def _seconds(age: str) -> int:
    """A bare number is refused, since days mistaken for seconds would delete nearly everything."""
    if (given := re.fullmatch(r"([0-9]{1,9})([hd])", age)) is None:
        raise ConfigurationError(f"Give the age in days or hours, such as 90d or 12h, not {age!r}.")
    return int(given[1]) * (86_400 if given[2] == "d" else 3_600)


async def _find(archive: Archive, id: str) -> ConversationKey:
    keys = [info.key for info in await archive.latest(prefix=id, limit=2**31) if info.key.id == id]
    if not keys:
        raise ConfigurationError(f"There is no conversation {id!r}.")
    if len(keys) > 1:
        agents = ", ".join(key.agent for key in keys)
        raise ConfigurationError(f"Several agents have one called {id!r}: {agents}. Use --agent.")
    return keys[0]


def _list(found: list[ConversationInfo], as_json: bool) -> None:
    rows = [
        {
            **info.key._asdict(),
            "status": "interrupted" if info.status == "running" and not info.held else info.status,
            "updated": time.strftime("%Y-%m-%d %H:%M", time.localtime(info.updated_at)),
        }
        for info in found
    ]
    if as_json:
        print(json_text(rows))
        return
    for row in rows:
        print(printable("{updated}  {status:<11}  {agent}  {id}".format_map(row)))


async def _pending(archive: Archive, prefix: str, limit: int | None, as_json: bool) -> None:
    found = (await archive.pending(prefix=prefix, limit=limit))[:limit]
    if as_json:
        print(json_text([{**entry.key._asdict(), "item": entry.item} for entry in found]))
        return
    for entry in found:
        where = printable(f"{entry.key.agent}  {entry.key.id}")
        print(f"{entry.item.id}  {entry.item.kind}  {where}  {item_text(entry.item)}")


async def _show(archive: Archive, key: ConversationKey, as_json: bool) -> None:
    messages = await archive.history(key)
    if as_json:
        print(json_text(msgspec.to_builtins(messages, enc_hook=lambda blob: blob.digest)))
        return
    for message in messages:
        speaker = message.author or message.kind or message.role
        if message.text:
            print(printable(f"{speaker}: {message.text}"))
        for call in message.tool_calls:
            print(f"{speaker}: → {call_text(call.name, msgspec.json.decode(call.arguments))}")
    print(usage_text(await archive.usage(key)))
