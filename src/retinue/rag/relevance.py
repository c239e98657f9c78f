"""Whether a passage has anything to do with a message.

A search always has a best passage, even for "Thank you". What an agent attaches to a message goes
to the model's provider and is shown as a source, so there each passage needs evidence of its own:
words in common, or a near vector. Ranks and fused scores are no evidence, as they are relative.

The thresholds were chosen with `benchmarks/rag/relevance.py`, to keep about 99% of the answers.
"""

import math
import re
from collections import Counter
from pathlib import PurePosixPath

from retinue._support.runtime import in_thread
from retinue.core.knowledge import Embedder
from retinue.rag.analysis import document_terms
from retinue.rag.indexes.protocol import Passage
from retinue.rag.models.embedding import DEFAULT_EMBEDDER, Floats, embed
from retinue.rag.strategies import Corpus
from retinue.rag.topics import Topic

# By words alone. A longer message shares more words with any passage by chance.
_MIN_SHARE = 0.33
_MIN_WORDS_PER_ROOT = 0.55
# With the default model, whose cosine for unrelated texts is near 0, words in common add to it.
_MIN_COSINE = 0.35
_WORTH_OF_WORDS = 0.3
_DECISIVE_SHARE = 0.75
# Other models' cosines start anywhere from 0 to 0.8, so they are measured from these sentences'.
_MIN_RISE = 0.3
_UNRELATED = (
    "The orchestra rehearsed the second movement twice before the interval.",
    "Glaciers move slowly, and they carve valleys as they go.",
    "You can fold the paper in half, and then in half again.",
    "What is the name of the tallest player on that team?",
    "It is a kind of moss that grows on the north side of a wall.",
)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。？！])|\n")
_MAX_QUESTIONS = 8


class Baseline:
    """Measures an embedder's cosines from those that it gives to unrelated texts."""

    def __init__(self) -> None:
        self._unrelated: Floats | None = None

    async def cosine(self, embedder: Embedder, asked: Floats, rise: float) -> float:
        """The cosine with `asked` that is the share `rise` of the way from chance up to 1."""
        if self._unrelated is None:
            self._unrelated = await embed(embedder, _UNRELATED)
        chance = float((self._unrelated @ asked).mean())
        return chance + rise * (1 - chance)


async def related(
    corpus: Corpus, query: str, found: list[Passage], baseline: Baseline
) -> list[Passage]:
    """The passages that bear on the query, or on a rewording that the strategy searched for."""
    if not found:
        return []
    vectors = await corpus.vectors(found) if corpus.embedded else {}
    kept: set[int] = set()
    for wording in dict.fromkeys([query, *corpus.searched, *corpus.embedded]):
        is_english, overlaps = await in_thread(_overlaps, wording, found)
        embedder, asked = corpus.embedder, corpus.embedded.get(wording)
        for passage, (share, is_related) in zip(found, overlaps, strict=True):
            if embedder is not None and asked is not None and passage.key in vectors:
                cosine = float(asked @ vectors[passage.key])
                if embedder.name != DEFAULT_EMBEDDER:
                    if not is_related:
                        is_related = cosine > await baseline.cosine(embedder, asked, _MIN_RISE)
                elif is_english and corpus.understands(wording, passage.hit.text):
                    evidence = cosine + _WORTH_OF_WORDS * share
                    is_related = evidence >= _MIN_COSINE or share >= _DECISIVE_SHARE
            if is_related:
                kept.add(passage.key)
    return [passage for passage in found if passage.key in kept]


def _overlaps(message: str, found: list[Passage]) -> tuple[bool, list[tuple[float, bool]]]:
    """Whether a message may be English; each passage's share of its words, and if that will do."""
    whole = Topic(message)
    topics = [whole, *map(Topic, _requests_in(message))]
    overlaps = []
    for passage in found:
        hit = passage.hit
        name = PurePosixPath(hit.document_id).stem
        terms = Counter(document_terms("\n".join((name, passage.title, hit.heading, hit.text))))
        share, is_enough = 0.0, False
        for topic in topics:
            shared, is_repeated = topic.shared_with(terms)
            if shared:
                share = max(share, shared / topic.words)
                needed = max(_MIN_SHARE * topic.words, _MIN_WORDS_PER_ROOT * math.sqrt(topic.words))
                # A passage that repeats a word is more likely to be about it.
                is_enough |= shared + is_repeated / 2 >= min(needed, topic.words)
        overlaps.append((share, is_enough))
    return whole.may_be_english, overlaps


def _requests_in(message: str) -> list[str]:
    """A long message's questions or else its last sentence, which its other words would dilute."""
    sentences = [sentence for sentence in _SENTENCE_END.split(message) if sentence.strip()]
    if len(sentences) < 2:
        return []
    questions = [sentence for sentence in sentences if sentence.rstrip().endswith(("?", "？"))]
    return questions[-_MAX_QUESTIONS:] or sentences[-1:]
