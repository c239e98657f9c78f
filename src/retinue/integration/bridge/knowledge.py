"""The rules for bindings, and the knowledge that a send carries."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import lru_cache, partial
from typing import Any, NamedTuple, Unpack

from retinue import (
    Agent,
    Capability,
    Hit,
    KnowledgeSource,
    Middleware,
    Phase,
    RetinueError,
    Retrieval,
    Setup,
    Turn,
)
from retinue._support.runtime import call_anywhere, run_all
from retinue.core.agent import ChatOptions
from retinue.core.knowledge import (
    HITS_PER_SOURCE,
    PASSAGE_TOKENS,
    Retriever,
    given_text,
    render_passages,
    retriever_for,
    search_for,
    searching_turn,
    sources_by_name,
)
from retinue.core.roles import role_spec
from retinue.core.stores import Store
from retinue.core.text import mark_data
from retinue.core.turn import LISTENER_METHODS
from retinue.integration.bridge.chat_turn import ChatKnowledgeBinding, ChatTurn
from retinue.integration.bridge.context import ChatRetrievalContext
from retinue.integration.bridge.errors import ChatTurnError
from retinue.integration.bridge.host_objects import describe

Search = Callable[[list[dict[str, Retriever]], str], Awaitable[list[Hit]]]

_own_retriever = lru_cache(maxsize=256)(retriever_for)


class Knowledge(NamedTuple):
    """Texts that are marked as data, and the hits among them."""

    texts: Sequence[str] = ()
    hits: Sequence[Hit] = ()


class _HostRetriever(NamedTuple):
    """A host's retriever, which may be sync, and whose failure names it."""

    label: str
    retriever: Retriever

    async def search(self, query: str, k: int = 10) -> Sequence[Any]:
        try:
            return list(await call_anywhere(self.retriever.search, query, k=k))
        except RetinueError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise RetinueError(f"Searching the {self.label} failed: {problem}") from error


class Searcher:
    """Searches inside a turn, as an agent does, which retrievers find in `searching_turn`.

    A knowledge base then leaves out unrelated passages. The query passes the bridge's input checks
    before any retriever sees it, and a strategy's model calls pass its budgets and redaction.
    """

    def __init__(self, capabilities: Capability, store: Store) -> None:
        self._agent = Agent(store=store, capabilities=[capabilities, self])

    def attach(self, setup: Setup) -> None:
        # A search is not a turn that the host has asked for, so nothing else may act on it.
        given = setup.middleware
        watchers = [partial(_unless_whole_turn, watcher) for watcher in given.phase]
        setup.middleware = Middleware(input=given.input, model=given.model, phase=watchers)
        setup.reasoner = None
        for name in ("filters", *LISTENER_METHODS):
            getattr(setup, name).clear()
        setup.use_loop(self._search_in)

    async def search(
        self, owners: list[dict[str, Retriever]], query: str, **options: Unpack[ChatOptions]
    ) -> list[Hit]:
        """The passages that each owner's retrievers find."""
        options["deps"] = owners
        return (await self._agent.conversation().chat(query, **options)).sources

    async def _search_in(self, turn: Turn) -> None:
        token = searching_turn.set(turn)
        try:
            # Each owner has a budget of its own, so that none crowds another out.
            found = await run_all(
                search_for(turn, retrievers, turn.text, HITS_PER_SOURCE, PASSAGE_TOKENS)
                for retrievers in turn.deps
            )
        finally:
            searching_turn.reset(token)
        turn.sources += {hit.text: hit for hits in found for hit in hits}.values()


def _unless_whole_turn(
    watcher: Callable[[Phase], AbstractAsyncContextManager[Any]], phase: Phase
) -> AbstractAsyncContextManager[Any]:
    return nullcontext() if phase.kind == "turn" else watcher(phase)


def bindings_by_owner(turn: ChatTurn) -> dict[int, list[ChatKnowledgeBinding]]:
    """The bindings by their owner's `id`, checked against the rules of every send."""
    grouped: dict[int, list[ChatKnowledgeBinding]] = {}
    for binding in turn.bindings:
        others = grouped.setdefault(id(binding.owner), [])
        if binding.checked and any(other.checked for other in others):
            raise ChatTurnError(
                f"At most one of an owner's bindings may be checked, and {describe(binding.owner)} "
                "has more. Merge them, or give checked=False."
            )
        for name in binding.sources:
            if any(name in other.sources for other in others):
                raise ChatTurnError(
                    "No two of an owner's bindings may search the same source name, and two of "
                    f"{describe(binding.owner)} search {name!r}."
                )
        others.append(binding)
    return grouped


async def gather_knowledge(
    owners: Sequence[Any],
    bindings: dict[int, list[ChatKnowledgeBinding]],
    context: ChatRetrievalContext,
    search: Search,
) -> Knowledge:
    """The owners' given sources, and what their searched ones have on the context's message."""
    given: list[KnowledgeSource] = []
    searched = []
    for owner in owners:
        declared = _declared(owner)
        own = bindings.get(id(owner), [])
        _check_declarations(owner, declared, own)
        given += [source for source in declared.values() if _is_given(source)]
        if retrievers := _retrievers(owner, declared, own):
            searched.append(retrievers)
    context.check()
    if not (given or searched):
        return Knowledge()

    async def fetch(query: str) -> Knowledge:
        texts = list(dict.fromkeys([await given_text(source) for source in given]))
        hits = await search(searched, query) if searched and query.strip() else []
        if hits:
            texts.append(mark_data("knowledge", render_passages(hits)))
        return Knowledge(texts, hits)

    return await context.bounded(fetch(context.message))


def _declared(owner: object) -> dict[str, Any]:
    """An owner's sources by name. An agent's may also be paths or retrievers."""
    spec = role_spec(type(owner))
    declared: dict[str, Any] = {source.name: source for source in spec.knowledge} if spec else {}
    if isinstance(owner, Agent):
        declared |= _sources_of(owner)
    return declared


def _sources_of(agent: Agent) -> dict[str, Any]:
    knowledge = agent.options.get("knowledge")
    retrieval = knowledge if isinstance(knowledge, Retrieval) else Retrieval(knowledge)
    sources = sources_by_name(retrieval.sources)
    if retrieval.scope is None:
        return sources
    # Only the host knows the tenant, so it has to bind these itself.
    return {
        name: KnowledgeSource(name) if hasattr(source, "scoped") else source
        for name, source in sources.items()
    }


def _is_given(source: Any) -> bool:
    return isinstance(source, KnowledgeSource) and source.given


def _is_empty(source: Any) -> bool:
    return isinstance(source, KnowledgeSource) and source.text is None and source.path is None


def _check_declarations(
    owner: object, declared: dict[str, Any], bindings: list[ChatKnowledgeBinding]
) -> None:
    searched = [name for name, source in declared.items() if not _is_given(source)]
    for binding in bindings:
        for name in binding.sources:
            if binding.checked and name not in searched:
                raise ChatTurnError(
                    f"A checked binding names the source {name!r}, which {describe(owner)} does "
                    f"not declare as searched. It declares: {', '.join(searched) or 'none'}. "
                    "Declare it, or give checked=False."
                )
    for name, source in declared.items():
        bound = name in searched and any(name in binding.sources for binding in bindings)
        if _is_empty(source) and not bound:
            fix = "Give it a text or a path" + ("." if _is_given(source) else ", or bind it.")
            raise ChatTurnError(
                f"The source {name!r} of {describe(owner)} has neither content nor a binding. {fix}"
            )


def _retrievers(
    owner: object, declared: dict[str, Any], bindings: list[ChatKnowledgeBinding]
) -> dict[str, Retriever]:
    found = {name: source for binding in bindings for name, source in binding.sources.items()}
    supplied = {name for binding in bindings if binding.checked for name in binding.sources}
    for name, source in declared.items():
        if not (name in supplied or _is_given(source) or _is_empty(source)):
            found[f"{name} (declared)" if name in found else name] = _retriever(name, source)
    for name, retriever in found.items():
        label = f"source {name!r} of {describe(owner)}"
        if not callable(getattr(retriever, "search", None)):
            raise ChatTurnError(
                f"The {label} is a {type(retriever).__name__}, which has no `search(query, k=...)`."
            )
        found[name] = _HostRetriever(label, retriever)
    return found


def _retriever(name: str, source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        source = _path_source(name, os.fspath(source))
    return _own_retriever(source) if isinstance(source, KnowledgeSource) else source


@lru_cache(maxsize=256)
def _path_source(name: str, path: str) -> KnowledgeSource:
    return KnowledgeSource(name, path=path)
