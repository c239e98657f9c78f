"""Giving an agent its own and its roles' knowledge.

A passage stays in the model's context only while its reader could still retrieve it. Before each
turn, those of a document that was removed or replaced, or that belong to another scope, are taken
out again.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from retinue._support.resilience import require_positive
from retinue.core.data.knowledge import Hit, KnowledgeSource, Retriever
from retinue.core.data.messages import Message
from retinue.core.journal.facts import Shown, ShownDocument
from retinue.core.knowledge.passages import (
    HITS_PER_SOURCE,
    PASSAGE_TOKENS,
    given_text,
    render_passages,
    retriever_for,
    search_all,
    within_budget,
)
from retinue.core.text import digest, mark_data
from retinue.core.tools.tool import Tool
from retinue.core.turn.context import Context
from retinue.core.turn.window import revise_context, token_limit
from retinue.errors import ConfigurationError

if TYPE_CHECKING:
    from retinue.core.turn.setup import Setup
    from retinue.core.turn.turn import Turn

CITING = (
    "Answer from the knowledge passages where they help. After each fact, cite its passage by "
    "copying the label in square brackets that stands above it."
)
SEARCH_TOOL = "search_knowledge"
_SEARCH_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "A question, or key words."}},
    "required": ["query"],
    "additionalProperties": False,
}

# A retriever that calls a model finds here the turn whose usage and limits cover that call.
searching_turn: ContextVar[Turn | None] = ContextVar("retinue_searching", default=None)
"""The turn for which a search is running. A retriever reads it to learn who the caller is."""


class Retrieval(Struct, frozen=True):
    """Knowledge together with the settings for searching it: `Agent(knowledge=Retrieval(...))`.

    Attributes:
        sources: Whatever `Agent(knowledge=…)` takes. The sources of roles are added.
        as_tool: If True, the model gets a search tool, and nothing is searched automatically.
        tokens: The budget for the passages of one search.
        k: How many hits to ask of each source.
        scope: A function of the `Context` that names the tenant whose documents are searched.
            Sources that are paths or texts stay shared.
    """

    sources: Any = None
    as_tool: bool = False
    tokens: int = PASSAGE_TOKENS
    k: int = HITS_PER_SOURCE
    scope: Callable[[Context[Any]], str] | None = None

    def __post_init__(self) -> None:
        require_positive(tokens=self.tokens, k=self.k)
        if not (self.scope is None or callable(self.scope)):
            raise ConfigurationError("`scope` is a function of the Context, which gives a name.")


def attach_knowledge(setup: Setup, knowledge: Any) -> None:
    """Put given sources in the prompt, and arrange for the others to be searched."""
    retrieval = knowledge if isinstance(knowledge, Retrieval) else Retrieval(knowledge)
    bound = sources_by_name(retrieval.sources)
    for role in setup.roles.values():
        for source in role.spec.knowledge:
            bound.setdefault(source.name, source)
    if not bound:
        return
    searcher = Searcher(retrieval)
    for name, source in bound.items():
        if isinstance(source, str | os.PathLike):
            source = KnowledgeSource(name, path=source)
        if not isinstance(source, KnowledgeSource):
            searcher.add(name, source)
        elif source.text is None and source.path is None:
            raise ConfigurationError(
                f"The source {name!r} has no content. Bind it: Agent(knowledge={{{name!r}: ...}})."
            )
        elif source.given:
            setup.sections.append(lambda context, source=source: given_text(source))
        else:
            searcher.shared[name] = retriever_for(source)
    if retrieval.scope is not None and not searcher.scoped:
        raise ConfigurationError(
            "`scope` would keep nothing apart, since paths and texts are shared by all. Give an "
            "index as KnowledgeBase(location)."
        )
    if searcher.shared or searcher.scoped:
        setup.sections.append(CITING)
        searcher.attach(setup)


async def search_for(
    turn: Turn, retrievers: Mapping[str, Retriever], query: str, k: int, tokens: int
) -> list[Hit]:
    """The best hits that fit in `tokens`, searched for as a phase of the turn."""
    async with turn.phase("retrieval", ", ".join(retrievers)) as phase:
        phase.content["query"] = query
        hits = within_budget(await search_all(retrievers, query, k), tokens)
        phase.details.update(k=k, hits=len(hits))
        phase.content["documents"] = [{"id": hit.label, "score": hit.score} for hit in hits]
    return hits


def sources_by_name(knowledge: Any) -> dict[str, Any]:
    """Return whatever `Agent(knowledge=...)` takes as a dict from name to source."""
    if knowledge is None or isinstance(knowledge, Mapping):
        return dict(knowledge or {})
    sources = knowledge if isinstance(knowledge, list | tuple) else [knowledge]
    return {
        source.name if isinstance(source, KnowledgeSource) else f"knowledge {number}": source
        for number, source in enumerate(sources, 1)
    }


class Searcher:
    """Searches an agent's sources for a turn, and leaves out what its model can already see."""

    def __init__(self, retrieval: Retrieval) -> None:
        self.retrieval = retrieval
        self._agent = ""
        self.shared: dict[str, Retriever] = {}
        self.scoped: dict[str, Any] = {}

    def add(self, name: str, retriever: Any) -> None:
        """Add a source to search. If the retrieval has a scope, the source needs `scoped`."""
        if not hasattr(retriever, "search"):
            raise ConfigurationError(
                f"The source {name!r} is a {type(retriever).__name__}. Give a path, a "
                "KnowledgeSource, or an object with `async search(query, k)`."
            )
        if self.retrieval.scope is None:
            self.shared[name] = retriever
        elif hasattr(retriever, "scoped"):
            self.scoped[name] = retriever
        else:
            raise ConfigurationError(
                f"The source {name!r} cannot keep tenants apart: it has no `scoped(name)` method."
            )

    def attach(self, setup: Setup) -> None:
        self._agent = setup.name
        setup.revisions.append(self._withdraw_stale)
        if self.retrieval.as_tool:
            setup.tools.add([self.tool()])
        else:
            setup.briefings.append(self.brief)

    async def brief(self, turn: Turn) -> Message | None:
        """Search for the turn's message, and return the new passages as a data message."""
        hits = await self._search(turn, turn.text)
        fresh = _unseen(hits, turn) if hits else []
        return Message.data("knowledge", render_passages(fresh)) if fresh else None

    def tool(self) -> Tool:
        """Return the tool with which a model searches when it chooses to."""
        return Tool(
            name=SEARCH_TOOL,
            description="Search the knowledge base for passages that answer a question.",
            parameters=_SEARCH_PARAMETERS,
            function=self._answer,
            effect="read",
            context_parameter="context",
            echoes=False,
            # The history would give back the passages of a document that has been removed.
            searchable=False,
        )

    async def _answer(self, query: str, context: Context[Any]) -> str:
        hits = await self._search(context.turn, query, context)
        fresh = _unseen(hits, context.turn)
        seen = [f"[{hit.label}] is shown above." for hit in hits if hit not in fresh]
        text = "\n\n".join([render_passages(fresh), *seen]).strip()
        return mark_data("knowledge", text or "Nothing was found.")

    async def _search(
        self, turn: Turn, query: str, context: Context[Any] | None = None
    ) -> list[Hit]:
        if not query.strip():
            return []
        retrievers, scope = self._retrievers(context or Context(turn))
        tokens = self.retrieval.tokens
        if (window := token_limit(turn)) is not None:
            tokens = min(tokens, window // 3)
        token = searching_turn.set(turn)
        try:
            hits = await search_for(turn, retrievers, query, self.retrieval.k, tokens)
        finally:
            searching_turn.reset(token)
        if not hits:
            return hits
        for hit in hits:
            if not any((s.label, s.text) == (hit.label, hit.text) for s in turn.sources):
                turn.sources.append(hit)
            if hit.untrusted:
                turn.taint(hit.document_id)
        shown = await self._documents(retrievers, scope, {hit.document_id for hit in hits})
        if new := [document for document in shown if document not in turn.ledger.documents]:
            turn.journal.add(Shown(new))
        return hits

    def _retrievers(self, context: Context[Any]) -> tuple[dict[str, Retriever], str]:
        """The sources that a caller may search, and a digest of the caller's scope."""
        if self.retrieval.scope is None:
            return self.shared, ""
        scope = self.retrieval.scope(context)
        scoped = {name: retriever.scoped(scope) for name, retriever in self.scoped.items()}
        return self.shared | scoped, digest(scope)[:12]

    async def _documents(
        self, retrievers: Mapping[str, Retriever], scope: str, ids: Collection[str]
    ) -> list[ShownDocument]:
        """Those of these documents that could ever go stale, as the sources have them now."""
        documents = []
        for name, retriever in retrievers.items() if ids else ():
            source, within = f"{self._agent}/{name}", scope if name in self.scoped else ""
            if hasattr(retriever, "versions"):
                versions = await retriever.versions(ids)
            else:
                versions = dict.fromkeys(ids if within else (), "")
            documents += [
                ShownDocument(source, id, versions[id], within) for id in sorted(versions)
            ]
        return documents

    async def _withdraw_stale(self, turn: Turn) -> None:
        ledger = turn.ledger
        sources = {f"{self._agent}/{name}" for name in (*self.shared, *self.scoped)}
        shown = [document for document in ledger.documents if document.source in sources]
        if not shown:
            return
        ids = {document.id for document in shown}
        current = await self._documents(*self._retrievers(Context(turn)), ids)
        if stale := [document for document in shown if document not in current]:
            messages = _without(ledger.messages, [document.id for document in stale])
            kept = [document for document in ledger.documents if document not in stale]
            revise_context(turn, messages, documents=kept)


def _holds_passages(message: Message) -> bool:
    return (message.kind in ("knowledge", "result") or message.role == "tool") and (
        'data kind="knowledge">' in message.text
    )


def _as_marked(text: str) -> str:
    """Text as it stands inside a message of passages."""
    return mark_data("knowledge", text).partition("\n")[2].rpartition("\n")[0]


def _without(messages: list[Message], document_ids: list[str]) -> list[Message]:
    """A message goes as a whole. Its other passages are retrieved again if they are needed."""
    labels = [_as_marked(f"[{id}{end}") for id in document_ids for end in "],"]
    kept = []
    for message in messages:
        if not (_holds_passages(message) and any(label in message.text for label in labels)):
            kept.append(message)
        elif message.role == "tool":
            kept.append(message.with_text("These passages are out of date. Search again."))
    return kept


def _unseen(hits: list[Hit], turn: Turn) -> list[Hit]:
    shown = [message.text for message in turn.ledger.messages if _holds_passages(message)]
    passages = [f"{_as_marked(render_passages([hit]))}\n" for hit in hits]
    is_shown = [any(passage in text for text in shown) for passage in passages]
    return [hit for hit, seen in zip(hits, is_shown, strict=True) if not seen]
