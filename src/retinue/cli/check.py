"""`retinue check`: before a deploy, list the stored work that this code could not continue."""

import argparse
import sys

from retinue import Agent
from retinue._support.progress import progress_bar
from retinue.cli.loading import add_agent_options, load_agent, refuse_missing_store
from retinue.cli.options import add_json_option
from retinue.core.replay import Finding, check
from retinue.core.stores import Selection
from retinue.core.text import json_text
from retinue.testing.offline import offline

_FOUND_STATUS = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", help="module:attribute, or file.py:attribute")
    add_agent_options(parser)
    parser.add_argument("--new", action="store_true", help="the agent has stored nothing yet")
    add_json_option(parser)
    parser.add_argument(
        "--strict", action="store_true", help="also fail if a past call would be decided otherwise"
    )


async def run(arguments: argparse.Namespace) -> int:
    checked = 0
    with offline(), progress_bar("Checking") as show:

        def advance(done: int, total: int) -> None:
            nonlocal checked
            checked = done
            show(done, total)

        agent = load_agent(arguments.agent, arguments, needs_model=False)
        refuse_missing_store(agent.store)
        try:
            findings = await check(agent, progress=advance)
            if not (checked or arguments.new):
                findings += await _under_other_names(agent)
        finally:
            # Closing the whole agent would call its `on_stop`, and a check has no side effects.
            await agent.store.close()
    blocking = sum(finding.blocks for finding in findings)
    passed = not (findings if arguments.strict else blocking)
    if arguments.json:
        print(json_text({"passed": passed, "conversations": checked, "findings": findings}))
    else:
        for finding in findings:
            print(f"{finding.conversation_id}: {finding.kind}: {finding.text}")
        print(
            f"Conversations of {agent.name!r}: {checked:,}. Problems: {blocking:,}. "
            f"Past calls that would be decided otherwise: {len(findings) - blocking:,}.",
            file=sys.stderr,
        )
    return 0 if passed else _FOUND_STATUS


async def _under_other_names(agent: Agent) -> list[Finding]:
    """A renamed agent finds nothing stored, and would otherwise pass with all its work stranded."""
    unfinished = await agent.store.conversations(Selection(statuses=("running", "waiting")))
    examples = {info.key.agent: info.key.id for info in unfinished}
    advice = "If you have renamed the agent, give it its old name=. If it is new, pass --new."
    return [
        Finding(id, "turn", f"It belongs to {name!r}, and {agent.name!r} has nothing. {advice}")
        for name, id in examples.items()
    ]
