"""Letting a model search a large set of tools, instead of being sent them all."""

import re
from functools import lru_cache
from typing import Any

from retinue import ConfigurationError, Context, Tool, tool
from retinue.core.memory import Ranker, default_ranker
from retinue.core.text import shorten
from retinue.core.tools import close_part
from retinue.core.turn import ToolRegistry

_SAVED = "found tools"
_WORD_BOUNDARY = re.compile(r"[_.-]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


class ToolSearch:
    """Offers one tool, `search_tools`. What it finds can be called from then on.

    Args:
        tools: Anything that `Agent(tools=...)` takes. A tool that the agent has by the same name
            comes first, and this one is not found.
        results: How many tools one search finds.
        keep: How many found tools a conversation keeps. The oldest go first.
        ranker: Compares a query with the tools' names and descriptions.
    """

    gives_way = True

    def __init__(
        self, tools: Any, *, results: int = 5, keep: int = 40, ranker: Ranker | None = None
    ) -> None:
        if not 0 < results <= keep:
            raise ConfigurationError("`results` must be at least 1, and at most `keep`.")
        self._registry = ToolRegistry()
        self._registry.add(tools)
        self._results = results
        self._keep = keep
        self._ranker = ranker

    @tool(effect="read")
    async def search_tools(self, context: Context[Any], query: str) -> str:
        """Find more tools. You have many that are not listed: search before you give up on a task.

        Args:
            query: A few words for what the tool should do, or its exact name.
        """
        tools = [t for t in (await self._searched(context)).values() if not t.hidden]
        found = await rank(tools, query, self._results, self._ranker)
        if not found:
            return f"None of the {len(tools)} tools matches. Try other words."
        known = context.turn.ledger.values.get(_SAVED, [])
        names = [match.name for match in found]
        kept = [name for name in known if name not in names] + names
        context.turn.save(_SAVED, kept[-self._keep :])
        lines = [f"{match.name}: {shorten(match.description, 200)}" for match in found]
        return "\n".join(["You can now call:", *lines])

    async def list_tools(self, context: Context[Any]) -> list[Tool]:
        """The tools that this conversation has found, and those whose calls are still open."""
        ledger = context.turn.ledger
        names = set(ledger.values.get(_SAVED, ()))
        names.update(r.call.name for r in ledger.calls.values() if r.status != "requested")
        tools = await self._searched(context)
        # In a fixed order, since any change to the list costs the provider's cache.
        return [tools[name] for name in sorted(names) if name in tools]

    async def close(self) -> None:
        """Close the toolkits that are searched."""
        for toolkit in self._registry.toolkits:
            await close_part(toolkit)

    async def _searched(self, context: Context[Any]) -> dict[str, Tool]:
        """A tool whose name the agent has already could never be called."""
        tools = await self._registry.resolve(context)
        for own in context.turn.setup.tools:
            tools.pop(own.name, None)
        return tools


async def rank(tools: list[Tool], query: str, k: int, ranker: Ranker | None = None) -> list[Tool]:
    """Up to `k` tools that fit a query, the best first. One that it names comes before all."""
    texts = [_searched_text(tool.name, tool.description) for tool in tools]
    named = [place for place, tool in enumerate(tools) if tool.name == query.strip()]
    # A name, or a guess at one, has to be split like the names that it is compared with.
    words = _words(query) if len(query.split()) == 1 else query
    found = await (ranker or default_ranker()).rank(words, texts, k) if tools else []
    return [tools[place] for place in dict.fromkeys([*named, *found])][:k]


@lru_cache(maxsize=16_384)
def _searched_text(name: str, description: str) -> str:
    return f"{_words(name)}: {description}"


def _words(name: str) -> str:
    return _WORD_BOUNDARY.sub(" ", name)
