"""Finishing a text or a presentation, with what its pictures and embedded objects add."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from retinue.rag.documents import Document
from retinue.rag.extractors.layout import Builder
from retinue.rag.extractors.ocr import SCRAP_CHARACTERS, Scanner, embedded_image

# A smaller picture is a logo or an icon.
_MIN_SQUARE_CM = 40
_PAGE_NUMBER = re.compile(r"\W*(?:page\W*)?\d*\W*(?:of\W*)?\d*\W*", re.IGNORECASE)


class Pictures:
    """If a document has hardly any text, its large pictures are taken for scans.

    Attributes:
        slide: The number of the slide that is being read.
        unread_objects: How many other things it embeds, whose content is not in its text.
    """

    def __init__(self) -> None:
        self.slide = 0
        self.unread_objects = 0
        self._large: list[tuple[int, Callable[[], bytes]]] = []

    def add(self, square_cm: float, load: Callable[[], bytes]) -> None:
        if square_cm >= _MIN_SQUARE_CM:
            self._large.append((self.slide, load))

    def read(self, characters: int) -> tuple[dict[int, str], list[str]]:
        """What they add to a text of this length, by slide, and the warnings."""
        texts: dict[int, str] = {}
        warnings = []
        if self._large and characters >= SCRAP_CHARACTERS:
            warnings.append(f"large pictures were not read: {len(self._large)}")
        elif self._large:
            scanner = Scanner("picture")
            for number, (slide, load) in enumerate(self._large, 1):
                text = scanner.read(number, partial(embedded_image, load))
                texts[slide] = f"{texts.get(slide, '')}\n\n{text}".strip()
            warnings += scanner.warnings
        if self.unread_objects:
            warnings.append(f"embedded objects were not read: {self.unread_objects}")
        return texts, warnings


def text_document(
    name: str,
    body: str,
    margins: Callable[[str], list[str]],
    pictures: Pictures,
    warnings: Sequence[str] = (),
) -> Document:
    """A word processor's text, between the `margins` of the kinds `header` and `footer`.

    Those are asked for last, so that a picture in a letterhead is not taken for a scan.
    """

    def distinct(kind: str) -> list[str]:
        texts = dict.fromkeys(margins(kind))
        return [text for text in texts if len(text) > 40 or not _PAGE_NUMBER.fullmatch(text)]

    scanned, unread = pictures.read(len(body))
    parts = filter(None, [*distinct("header"), body, *scanned.values(), *distinct("footer")])
    return Document(name, "\n\n".join(parts), verbatim=False, warnings=(*warnings, *unread))


def presentation(
    name: str, slides: Sequence[tuple[str, list[str]]], pictures: Pictures
) -> Document:
    """Each slide's texts under its title. An empty slide is left out."""
    length = sum(len(text) for title, texts in slides for text in (title, *texts))
    scanned, warnings = pictures.read(length)
    builder = Builder()
    for number, (title, texts) in enumerate(slides, 1):
        title, parts = " ".join(title.split()), list(filter(None, [*texts, scanned.get(number)]))
        if title or parts:
            heading = f"# {title or f'Slide {number}'}"
            builder.add_page("\n\n".join([heading, *parts]), "slide", number)
    return builder.document(name, warnings)
