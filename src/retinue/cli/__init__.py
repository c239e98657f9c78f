"""The `retinue` command.

Each subcommand is a module with `configure(parser)` and `run(arguments)`, imported only when it is
chosen. `run` may be async, and returns the exit status or None.
"""

import argparse
import asyncio
import importlib
import inspect
import logging
import os
import sys
from collections.abc import Sequence

from retinue import ConfigurationError, RetinueError

COMMANDS = {
    "new": "Make a small project: an agent, its tests, an evaluation set and a Dockerfile.",
    "chat": "Talk to an agent in the terminal.",
    "conversations": "List, show, delete and prune stored conversations.",
    "users": "Export or erase all that is kept about a person.",
    "providers": "List model providers, and whether each one's key is set.",
    "ingest": "Index files, folders and URLs.",
    "search": "Search an index.",
    "tools": "List the toolkits and their tools.",
    "mcp": "Serve an agent over MCP, or search the MCP registry.",
    "batch": "Run an agent or a workflow over many inputs.",
    "check": "Before a deploy, list the stored work that this code could not continue.",
    "eval": "Score an agent on a data set, and gate on the result.",
    "serve": "Serve agents over HTTP and WebSocket, with a web console.",
    "worker": "Run turns for a cluster of servers.",
    "channels": "Put an agent on Telegram, Slack, Discord, WhatsApp or email.",
    "payments": "List, verify and export payment records.",
}
ERROR_STATUS = 2
_INTERRUPTED_STATUS = 130
_MAY_BE_EMPTY = ("message", "subject", "query", "tenant", "jwt_tenant_claim", "temporal")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="retinue", description="Agents that act on the world.")
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("--debug", action="store_true", help="log in detail, with tracebacks")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    chosen = next((word for word in words if not word.startswith("-")), None)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(f"retinue.cli.{name}")
            module.configure(subparser)
            subparser.add_argument(
                "--debug", action="store_true", default=argparse.SUPPRESS, help=argparse.SUPPRESS
            )
            subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    if arguments.version:
        from importlib.metadata import version

        print(version("retinue"))
        return 0
    if arguments.command is None:
        parser.print_help()
        return 0
    return run_command(arguments)


def run_command(arguments: argparse.Namespace) -> int:
    """Run a command line that has been parsed."""
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    if arguments.debug:
        logging.getLogger("retinue").setLevel(logging.DEBUG)
    try:
        _refuse_empty_values(arguments)
        status = arguments.run(arguments)
        return (asyncio.run(status) if inspect.iscoroutine(status) else status) or 0
    except RetinueError as error:
        if arguments.debug:
            raise
        print(f"retinue: {error}", file=sys.stderr)
        return ERROR_STATUS
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _refuse_empty_values(arguments: argparse.Namespace) -> None:
    """An unset variable, as in `--store "$URL"`, must not make a command use the default."""
    for name, value in vars(arguments).items():
        if value == "" and name not in _MAY_BE_EMPTY:
            raise ConfigurationError(f"The value given for {name.replace('_', '-')} is empty.")
