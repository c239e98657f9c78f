"""The `hybrid` ranker: BM25 and embeddings over a list of texts that the caller keeps."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from retinue import ModelError
from retinue._support.extras import needs_extra
from retinue._support.runtime import in_thread
from retinue.core.knowledge import Embedder
from retinue.core.memory import SharedWords
from retinue.rag.models.embedding import DEFAULT_EMBEDDER, embed, optional_embedder, understands
from retinue.rag.models.local import LocalEmbedder
from retinue.rag.ranking.features import Features
from retinue.rag.relevance import Baseline
from retinue.rag.topics import Topic

if TYPE_CHECKING:
    from retinue.rag.ranking.scores import Collection

logger = logging.getLogger("retinue")

MAX_EMBEDDED_CHARACTERS = 200_000
_MAX_TEXT_CHARACTERS = 2_000
_MAX_QUERY_CHARACTERS = 4_000
_MIN_COSINE = 0.15
_AUTO = "auto"


class HybridRanker:
    """Ranks texts by their words and their meaning. It is a `Ranker`.

    Vectors are kept in this process's memory alone, up to a fixed size. One search embeds at most
    200,000 characters of new text, and ranks the rest by their words until a later search.

    Args:
        embedder: `provider:model`, an `Embedder`, or None for words alone. By default it is
            `$RETINUE_EMBEDDER`, or else the local model if that has been downloaded already.
    """

    def __init__(self, embedder: Embedder | str | None = _AUTO) -> None:
        with needs_extra("rag"):
            import tantivy  # noqa: F401

            from retinue.rag.ranking.cache import FeatureCache
        if embedder == _AUTO:
            embedder = os.environ.get("RETINUE_EMBEDDER") or _AUTO
        self._is_undecided = embedder == _AUTO
        self._embedder = None if self._is_undecided else optional_embedder(embedder)
        self._cache = FeatureCache()
        self._baseline = Baseline()

    async def rank(self, query: str, texts: Sequence[str], k: int) -> list[int]:
        """The indexes of up to `k` texts that bear on the query, the best first."""
        query = query[:_MAX_QUERY_CHARACTERS]
        if not (texts and k > 0 and query.strip()):
            return []
        collection, words = await in_thread(self._by_words, query, texts)
        asked, min_cosine = None, _MIN_COSINE
        if (embedder := self._embedder) and _understands_query(embedder, query):
            try:
                await self._embed_new(embedder, texts, collection, words)
                vector = (await embed(embedder, [query], query=True))[0]
                if embedder.name != DEFAULT_EMBEDDER:
                    # The default model gives unrelated texts about 0, but others up to 0.8.
                    min_cosine = await self._baseline.cosine(embedder, vector, _MIN_COSINE)
                asked = vector
            except ModelError as error:
                logger.warning("The embedder failed, so texts are ranked by words alone: %s", error)
        found = await in_thread(collection.best, words, asked, min_cosine, k)
        if found or asked is not None:
            return found
        # With no vectors, only the starts of words can lead from "allergies" to "allergic".
        return await SharedWords().rank(query, texts, k)

    def forget(self, texts: Iterable[str]) -> None:
        """Drop the vectors and terms of texts that have been erased."""
        self._cache.forget(texts)
        SharedWords().forget(texts)

    def _by_words(self, query: str, texts: Sequence[str]) -> tuple[Collection, Any]:
        if self._is_undecided:
            self._embedder = _downloaded_model()
            self._is_undecided = False
        collection = self._cache.of(texts)
        return collection, collection.word_scores(query)

    async def _embed_new(
        self, embedder: Embedder, texts: Sequence[str], collection: Collection, words: Any
    ) -> None:
        """Embed as many as one search may, beginning with those whose words match best."""
        features = collection.texts
        chosen: dict[Features, str] = {}
        room = MAX_EMBEDDED_CHARACTERS
        for place in sorted(collection.unsettled(), key=lambda place: -words[place]):
            text = texts[place][:_MAX_TEXT_CHARACTERS]
            if (room := room - len(text)) < 0:
                break
            if text.strip() and understands(embedder, text):
                chosen[features[place]] = text
            else:
                features[place].is_settled = True
        if chosen:
            self._cache.set_vectors(chosen, await embed(embedder, list(chosen.values())))


def _downloaded_model() -> Embedder | None:
    model = LocalEmbedder()
    if model.is_downloaded():
        return model
    logger.info("Texts are ranked by words alone. RETINUE_EMBEDDER=local adds their meaning.")
    return None


def _understands_query(embedder: Embedder, query: str) -> bool:
    # A query is too short for the embedder to tell its language, but its stop words show it.
    is_foreign = embedder.name == DEFAULT_EMBEDDER and not Topic(query).may_be_english
    return not is_foreign and understands(embedder, query)
