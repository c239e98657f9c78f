"""The options that several commands take, so that each is spelled and read in one way."""

import argparse

EVERY_ADDRESS = ("0.0.0.0", "::")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    """`--json` is always a switch, and the JSON always goes to standard output."""
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_limit_option(parser: argparse.ArgumentParser, summary: str) -> None:
    """`--limit` is None unless it is given, so that a command can refuse it."""
    parser.add_argument("-k", "--limit", type=positive_number, metavar="N", help=summary)


def add_conversation_option(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument("-c", "--conversation", metavar="ID", help=summary)


def add_index_option(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument(
        "--index", metavar="LOCATION", help=f"a folder or a postgresql:// URL, {summary}"
    )


def allowed_hosts(host: str, others: list[str]) -> list[str]:
    """The names under which a server answers: its `--host`, if that is one, and `--allow-host`."""
    return others if host in EVERY_ADDRESS else [host, *others]


def positive_number(text: str) -> int:
    """A count, small enough for a database to take."""
    if not text.isdecimal() or not 0 < int(text) <= 10**9:
        raise argparse.ArgumentTypeError(f"give a whole number from 1 to a billion, not {text!r}")
    return int(text)
