"""The words that say what a message is about, and how many of them a passage has.

Nothing here is stored, so it can change without a new version of the keyword indexes.
"""

import re
from collections import Counter
from functools import cache
from typing import TYPE_CHECKING

from retinue.rag.analysis import document_terms

if TYPE_CHECKING:
    from tantivy import TextAnalyzer

# Words that conversation is full of, whatever it is about.
_ENGLISH = """
    a about above after again against all also am an and any anyone anything are aren as at be
    because been before being below between both but by can cannot could couldn d did didn do does
    doesn doing don down during each else ever every few for from further get give go going got
    had has hasn have haven having he her here hers him his how i if in into is isn it its just
    know let like ll m many may me might more most much must my need no nor not now of off on once
    one only or other our ours out over own re really s said same say shall she should so some
    someone something such t tell than that the their them then there these they thing think this
    those through to too under until up us ve very want was wasn we were what when where which
    while who whom whose why will with without won would wouldn you your yours
    bye explain fine good goodbye great hello help hey hi ok okay please sorry sure thank thanks
    well yeah yes
"""
_TURKISH = """
    acaba ama ben bana bir biz bu da daha de en gibi hangi için ile kaç kadar ki kim lütfen merhaba
    mi misin mu nasıl ne neden nedir nerede neresi o sen siz şu teşekkürler var ve veya ya yok
"""
_ENGLISH_FILLERS = set(_ENGLISH.split())
_TURKISH_FILLERS = set(_TURKISH.split())
# The languages for which tantivy has a list, other than English.
_LANGUAGES = (
    *("danish", "dutch", "finnish", "french", "german", "hungarian", "italian"),
    *("norwegian", "portuguese", "russian", "spanish", "swedish"),
)
_WORD = re.compile(r"\w+")
# Chinese particles, pronouns and question words, and the kana that Japanese grammar is written in.
_EASTERN_FILLERS = re.compile(
    "什么|怎么|多少|可以|告诉|谢谢|请问|一个|[的了吗呢吧是在我你您他她它们这那哪谁和与]"
    "|(?<=[\u30a0-\u9fff])[\u3041-\u309f]+"
)
_UNSPACED = re.compile("[\u0e01-\u0ecd\u1000-\u103f\u1780-\u17d3]")
_IDEOGRAPH = re.compile("[\u3005-\u9fff\uac00-\ud7a3]")


class Topic:
    """A message's terms, without those that any message might have. Each counts as a word."""

    def __init__(self, message: str) -> None:
        fillers, self.may_be_english = _fillers_in(message)
        kept = _WORD.sub(lambda word: "" if word[0].lower() in fillers else word[0], message)
        terms = set(document_terms(_EASTERN_FILLERS.sub(" ", kept)))
        paired = "".join(term for term in terms if len(term) == 2)
        self._weights = {term: _weight(term, paired) for term in terms}
        # About every second pair of ideographs spans two words, and no passage need have it.
        pairs = sum(len(term) == 2 and bool(_IDEOGRAPH.match(term)) for term in terms)
        self.words = sum(self._weights.values()) - pairs // 2

    def shared_with(self, terms: Counter[str]) -> tuple[float, bool]:
        """How many of the words a text has, and whether it has one of them more than once."""
        shared, is_repeated = 0.0, False
        for term, weight in self._weights.items():
            # Where there is no stemmer, a text is indexed by the beginnings of its words too.
            beginning = f"{term[: 6 if len(term) >= 6 else 4]}*"
            if count := terms[term] or terms[beginning]:
                shared += weight
                is_repeated |= count > 1 and weight == 1
        return shared, is_repeated


def _weight(term: str, paired: str) -> float:
    """What part of a word a term is, since in some scripts a word yields several."""
    if term.endswith("*") or (len(term) == 1 and term in paired and _IDEOGRAPH.match(term)):
        return 0
    if _UNSPACED.match(term):
        return 1 / 6
    return 1 / 4 if term.startswith("*") else 1


def _fillers_in(message: str) -> tuple[set[str], bool]:
    """The stop words of the language that has most in the message, and whether that is English."""
    words = _WORD.findall(message.lower())
    english = _ENGLISH_FILLERS.intersection(words)
    others = [_stop_words_among(words, language) for language in _LANGUAGES]
    other = max(_TURKISH_FILLERS.intersection(words), *others, key=len)
    # One proves nothing: "war", "men" and "van" are stop words elsewhere.
    if len(other) > max(len(english), 1):
        return other, False
    return english, True


def _stop_words_among(words: list[str], language: str) -> set[str]:
    return set(words) - set(_stop_word_filter(language).analyze(" ".join(words)))


@cache
def _stop_word_filter(language: str) -> "TextAnalyzer":
    from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

    return TextAnalyzerBuilder(Tokenizer.whitespace()).filter(Filter.stopword(language)).build()
