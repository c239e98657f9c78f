"""`retinue users`."""

import argparse

from retinue import Agent, Archive, ConfigurationError, User
from retinue.cli.loading import add_store_option, load_agent, refuse_missing_store
from retinue.core.text import json_text
from retinue.server import Library
from retinue.server.personal_data import export_from
from retinue.server.turns.serving import prepare_agents


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("export", "erase"))
    parser.add_argument("user", metavar="ID", help="a user's id, or a person such as telegram:123")
    parser.add_argument("agents", nargs="*", metavar="MODULE:AGENT", help="as they are served")
    parser.add_argument("--tenant", default="", metavar="NAME", help="the user's tenant")
    add_store_option(parser)
    parser.add_argument("--library", metavar="PLACE", help="as given to `retinue serve`")


async def run(arguments: argparse.Namespace) -> None:
    user, library = User(arguments.user, tenant=arguments.tenant), Library(arguments.library)
    loaded = [load_agent(name, arguments, needs_model=False) for name in arguments.agents or [None]]
    agents = list(prepare_agents(loaded, None, library).values())
    try:
        for agent in agents:
            await _refuse_if_incomplete(agent, agents, user)
        if arguments.action == "export":
            print(json_text(await export_from(agents, user)))
        else:
            for agent in agents:
                print(f"{agent.name}: erased {len(await agent.erase_user(user))} conversations")
    finally:
        await library.close()
        for agent in agents:
            await agent.close()


async def _refuse_if_incomplete(agent: Agent, named: list[Agent], user: User) -> None:
    """A wrong store or a forgotten agent would otherwise look like a finished job."""
    refuse_missing_store(agent.store)
    archive, cursor, names = Archive(agent.store), None, set[str]()
    while True:
        page = await archive.page(owner=user, cursor=cursor, limit=1_000)
        names.update(listed.key.agent for listed in page.items)
        if (cursor := page.cursor) is None:
            break
    if missing := sorted(names.difference(each.name for each in named)):
        raise ConfigurationError(
            f"{user.id} also has conversations with {', '.join(missing)}. Name every agent as "
            "MODULE:AGENT, since its code says what else it keeps. For an agent that is gone, "
            "delete its conversations with `retinue conversations`."
        )
