"""Ways to search. The first three rank; the others wrap any strategy, and so compose."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct, structs

from retinue import ConfigurationError, Message, ModelRequest
from retinue._support.runtime import call_anywhere, in_thread, run_all
from retinue.core.knowledge import Embedder, searching_turn
from retinue.core.models import ModelLike, complete, resolve_model
from retinue.core.text import estimate_tokens
from retinue.rag.analysis import document_terms
from retinue.rag.indexes.filters import Condition
from retinue.rag.indexes.protocol import Index, Passage, Probe, StoredChunk
from retinue.rag.models.embedding import embed, understands
from retinue.rag.models.local import CrossEncoder

if TYPE_CHECKING:
    from retinue.rag.models.embedding import Floats

_RANK_DAMPING = 60
_LIST_MARK = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")


class Corpus:
    """All that a strategy can reach: the chunks that one scope and one filter allow.

    One is made for each search.

    Attributes:
        searched: Each text that this search has looked up by its words.
        embedded: Each text that it has embedded, with its vector.
    """

    def __init__(
        self, index: Index, embedder: Embedder | None, scope: str, where: Sequence[Condition]
    ) -> None:
        self.embedder = embedder
        self.searched: list[str] = []
        self.embedded: dict[str, Floats] = {}
        self._index = index
        self._scope = scope
        self._where = where

    async def embed(self, query: str) -> Floats:
        """A query's vector."""
        if self.embedder is None:
            raise ConfigurationError("Searching by vector needs a KnowledgeBase with an embedder.")
        vector: Floats = (await embed(self.embedder, [query], query=True))[0]
        self.embedded[query] = vector
        return vector

    def understands(self, *texts: str) -> bool:
        """Whether there is an embedder, and its vectors mean something for these texts."""
        embedder = self.embedder
        return embedder is not None and all(understands(embedder, text) for text in texts)

    async def search(self, probe: Probe) -> list[Passage]:
        """The best chunks."""
        if probe.text is not None:
            self.searched.append(probe.text)
        return await self._index.search(self._scope, self._where, probe)

    async def around(self, passage: Passage, reach: int) -> dict[int, StoredChunk]:
        """A passage's chunk and its neighbours, by key."""
        return await self._index.around(self._scope, passage.key, reach)

    async def vectors(self, passages: Sequence[Passage]) -> Mapping[int, Floats]:
        """Passages' stored vectors, by key."""
        return await self._index.vectors(self._scope, [passage.key for passage in passages])


class Strategy(Protocol):
    """A way to search a `KnowledgeBase`. It returns up to `k` passages, the best first."""

    async def __call__(self, corpus: Corpus, query: str, k: int, /) -> list[Passage]: ...


class Reranker(Protocol):
    """Scores each text for a query; higher is better. It may be async."""

    def __call__(
        self, query: str, texts: Sequence[str], /
    ) -> Sequence[float] | Awaitable[Sequence[float]]: ...


class Keyword(Struct, frozen=True):
    """A search strategy that ranks passages by the words that they share with the query (BM25)."""

    async def __call__(self, corpus: Corpus, query: str, k: int) -> list[Passage]:
        return await corpus.search(Probe(k, text=query))


class Vector(Struct, frozen=True):
    """A search strategy that ranks passages by the cosine similarity of their embeddings."""

    async def __call__(self, corpus: Corpus, query: str, k: int) -> list[Passage]:
        return await corpus.search(Probe(k, vector=await corpus.embed(query)))


class Hybrid(Struct, frozen=True):
    """A search strategy that combines keywords and embeddings, with `weight` on the embeddings.

    It uses keywords alone where no embedder can help.
    """

    weight: float = 0.4

    def __post_init__(self) -> None:
        if not 0 <= self.weight <= 1:
            raise ConfigurationError(f"A weight lies between 0 and 1, and {self.weight} does not.")

    async def __call__(self, corpus: Corpus, query: str, k: int) -> list[Passage]:
        by_both = []
        if corpus.understands(query):
            by_both = await corpus.search(Probe(k, query, await corpus.embed(query), self.weight))
            # A query is too short to show its language, but its best passages are not.
            if any(corpus.understands(passage.hit.text) for passage in by_both[:3]):
                return by_both
        return await corpus.search(Probe(k, text=query)) or by_both


DEFAULT_STRATEGY = Hybrid()


class Rerank(Struct, frozen=True):
    """A search strategy that has a slower, better model put the best `candidates` in order."""

    strategy: Strategy = DEFAULT_STRATEGY
    reranker: Reranker | None = None
    candidates: int = 30

    async def __call__(self, corpus: Corpus, query: str, k: int) -> list[Passage]:
        found = await self.strategy(corpus, query, max(k, self.candidates))
        if not found:
            return []
        reranker = self.reranker or CrossEncoder()
        texts = [f"{each.hit.heading}\n{each.hit.text}".lstrip() for each in found]
        scores = await call_anywhere(reranker, query, texts)
        rescored = [_scored(each, score) for each, score in zip(found, scores, strict=True)]
        return sorted(rescored, key=lambda passage: -passage.hit.score)[:k]


class Diverse(Struct, frozen=True):
    """A search strategy that avoids passages which repeat each other (maximal marginal relevance).

    The higher `diversity` is, the more a passage loses by being like an earlier hit.
    """

    strategy: Strategy = DEFAULT_STRATEGY
    diversity: float = 0.5
    candidates: int = 30

    def __post_init__(self) -> None:
        # Above 1, the least relevant passages would come first.
        if not 0 <= self.diversity <= 1:
            raise ConfigurationError(f"Diversity lies between 0 and 1, not at {self.diversity}.")

    async def __call__(self, corpus: Corpus, query: str, k: int) -> list[Passage]:
        found = await self.strategy(corpus, query, max(k * 2, self.candidates))
        if not found:
            return []
        return await in_thread(self._choose, found, await corpus.vectors(found), k)

    def _choose(self, found: list[Passage], vectors: Mapping[int, Floats], k: int) -> list[Passage]:
        terms = {each.key: set(document_terms(each.hit.text)) for each in found}

        def likeness(one: int, other: int) -> float:
            if one in vectors and other in vectors:
                return float(vectors[one] @ vectors[other])
            return len(terms[one] & terms[other]) / max(len(terms[one] | terms[other]), 1)

        scores = [each.hit.score for each in found]
        floor = min(*scores, 0)
        spread = max(scores) - floor or 1
        relevance = {each.key: (each.hit.score - floor) / spread for each in found}
        redundancy = dict.fromkeys(relevance, 0.0)

        def worth(key: int) -> float:
            return (1 - self.diversity) * relevance[key] - self.diversity * redundancy[key]

        by_key = {each.key: each for each in found}
        chosen: list[Passage] = []
        while redundancy and len(chosen) < k:
            best = max(redundancy, key=worth)
            chosen.append(by_key[best])
            del redundancy[best]
            redundancy = {key: max(most, likeness(key, best)) for key, most in redundancy.items()}
        return chosen


class MultiQuery(Struct, frozen=True):
    """Has a model reword the query, searches for every wording, and fuses the rankings."""

    model: ModelLike
    strategy: Strategy = DEFAULT_STRATEGY
    queries: int = 3

    async def __call__(self, corpus: Corpus, query: str, k: int) -> list[Passage]:
        task = (
            f"Write {self.queries} different search queries for the user's question, in its "
            "language. Put each on a line of its own, and write nothing else."
        )
        lines = (await _ask(self.model, task, query)).splitlines()
        wordings = [_LIST_MARK.sub("", line).strip() for line in lines if line.strip()]
        return await _fused(self.strategy, corpus, [query, *wordings[: self.queries]], k)


class HyDE(Struct, frozen=True):
    """Has a model imagine an answer, and searches for passages like it as well as for the query."""

    model: ModelLike
    strategy: Strategy = DEFAULT_STRATEGY

    async def __call__(self, corpus: Corpus, query: str, k: int) -> list[Passage]:
        task = "Write one short paragraph, as from a document, that answers the user's question."
        return await _fused(self.strategy, corpus, [await _ask(self.model, task, query), query], k)


class ParentDocument(Struct, frozen=True):
    """A search strategy that finds small chunks, and returns the text around them.

    That is their whole document, or as much of it as fits in `tokens`.
    """

    strategy: Strategy = DEFAULT_STRATEGY
    tokens: int = 1_500

    async def __call__(self, corpus: Corpus, query: str, k: int) -> list[Passage]:
        parents: list[Passage] = []
        covered: set[int] = set()
        for passage in await self.strategy(corpus, query, k * 4):
            if passage.key not in covered and len(parents) < k:
                near = await corpus.around(passage, self.tokens // 10)
                free = {key: chunk for key, chunk in near.items() if key not in covered}
                keys = self._window(passage.key, free) if free else []
                covered.update(keys)
                parents.append(_widened(passage, [free[key] for key in keys]))
        return parents

    def _window(self, key: int, chunks: dict[int, StoredChunk]) -> list[int]:
        keys = [key]
        room = self.tokens - estimate_tokens(chunks[key].text)
        while True:
            beside = sorted((keys[0] - 1, keys[-1] + 1), key=lambda near: abs(near - key))
            sizes = {near: estimate_tokens(chunks[near].text) for near in beside if near in chunks}
            fitting = [near for near, size in sizes.items() if size <= room]
            if not fitting:
                return keys
            room -= sizes[fitting[0]]
            keys = sorted([*keys, fitting[0]])


def _widened(passage: Passage, chunks: list[StoredChunk]) -> Passage:
    if len(chunks) < 2:
        return passage
    first, last = chunks[0], chunks[-1]
    text, end = first.text, first.end
    for chunk in chunks[1:]:
        unseen = chunk.end - max(chunk.start, end)
        text += "\n" * min(chunk.start - end, 2) + chunk.text[len(chunk.text) - unseen :]
        end = chunk.end
    location = first.location
    if last.location != location:
        location = f"{location} to {last.location}"
    hit = structs.replace(
        passage.hit,
        text=text,
        location=location,
        heading=first.heading,
        page=first.page,
        line=first.line,
    )
    return structs.replace(passage, hit=hit)


def _scored(passage: Passage, score: float) -> Passage:
    return structs.replace(passage, hit=structs.replace(passage.hit, score=float(score)))


async def _ask(model: ModelLike, task: str, query: str) -> str:
    request = ModelRequest([Message("user", query)], task)
    if (turn := searching_turn.get()) is not None:
        return (await turn.ask(request, model=model, purpose="thought")).text
    return (await complete(resolve_model(model), request)).text


async def _fused(strategy: Strategy, corpus: Corpus, queries: list[str], k: int) -> list[Passage]:
    """By reciprocal rank, since the scores of different queries cannot be compared."""
    rankings = await run_all(strategy(corpus, query, k * 2) for query in dict.fromkeys(queries))
    scores: dict[int, float] = {}
    found: dict[int, Passage] = {}
    for ranking in rankings:
        for rank, passage in enumerate(ranking, 1):
            found.setdefault(passage.key, passage)
            scores[passage.key] = scores.get(passage.key, 0) + 1 / (_RANK_DAMPING + rank)
    best = sorted(scores, key=lambda key: -scores[key])[:k]
    return [_scored(found[key], scores[key]) for key in best]


_BY_NAME: dict[str, Strategy] = {
    "keyword": Keyword(),
    "vector": Vector(),
    "hybrid": DEFAULT_STRATEGY,
    "rerank": Rerank(),
    "diverse": Diverse(),
    "parent": ParentDocument(),
}
STRATEGY_NAMES = tuple(_BY_NAME)


def resolve_strategy(strategy: Strategy | str) -> Strategy:
    """A strategy itself, or the one of that name with its default settings."""
    if not isinstance(strategy, str):
        return strategy
    if strategy not in _BY_NAME:
        raise ConfigurationError(
            f"There is no strategy {strategy!r}. Choose one of: {', '.join(_BY_NAME)}."
        )
    return _BY_NAME[strategy]
