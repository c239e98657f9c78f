"""What people add to a page: the values of a form, comments, and lines through text."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import pypdfium2.raw as raw

from retinue._support.marks import check_box, comment
from retinue.rag.extractors.pdf.words import Box, Word

_BOXES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_LISTS = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_NOT_TEXT = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)
_NOT_SHOWN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_MAX_ANNOTATIONS = 5_000
_SIZE = 11
# A value's place among the words is this far from its label's index.
_BESIDE = 0.25


class Annotations:
    """One page's annotations, in the page's own coordinates. `form` is its document's, if any."""

    def __init__(self, page: Any, form: Any) -> None:
        self.values: list[tuple[str, Box]] = []
        self.comments: list[str] = []
        self.strokes: list[Box] = []
        self._form = form
        for index in range(min(raw.FPDFPage_GetAnnotCount(page.raw), _MAX_ANNOTATIONS)):
            annotation = raw.FPDFPage_GetAnnot(page.raw, index)
            try:
                kind = raw.FPDFAnnot_GetSubtype(annotation)
                if kind not in _NOT_TEXT and not raw.FPDFAnnot_GetFlags(annotation) & _NOT_SHOWN:
                    self._see(annotation, kind)
            finally:
                raw.FPDFPage_CloseAnnot(annotation)

    def _see(self, annotation: Any, kind: int) -> None:
        is_field = kind == raw.FPDF_ANNOT_WIDGET
        text = self._value(annotation) if is_field else _entry(annotation, b"Contents")
        if text and (is_field or kind == raw.FPDF_ANNOT_FREETEXT):
            self.values.append((text, _box(annotation)))
        elif text:
            self.comments.append(comment(text, _entry(annotation, b"T")).strip())
        if kind == raw.FPDF_ANNOT_STRIKEOUT:
            corners = raw.FS_QUADPOINTSF()
            for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
                raw.FPDFAnnot_GetAttachmentPoints(annotation, index, corners)
                xs = corners.x1, corners.x2, corners.x3, corners.x4
                y = (corners.y1 + corners.y2 + corners.y3 + corners.y4) / 4
                self.strokes.append((min(xs), y, max(xs), y))

    def _value(self, field: Any) -> str:
        kind = raw.FPDFAnnot_GetFormFieldType(self._form, field) if self._form else -1
        # Joining files often keeps their fields, and loses the form that lists them.
        is_unlisted = kind < 0
        if (is_unlisted or kind in _BOXES) and (state := _entry(field, b"AS")):
            return check_box(state != "Off")
        if is_unlisted:
            return _entry(field, b"V")
        if kind in _BOXES:
            return check_box(raw.FPDFAnnot_IsChecked(self._form, field))
        if kind in _LISTS:
            options = range(raw.FPDFAnnot_GetOptionCount(self._form, field))
            chosen = [at for at in options if raw.FPDFAnnot_IsOptionSelected(self._form, field, at)]
            if chosen:
                get = raw.FPDFAnnot_GetOptionLabel
                return ", ".join(_string(get, self._form, field, at) for at in chosen)
        elif kind != raw.FPDF_FORMFIELD_TEXTFIELD:
            return ""
        flags = raw.FPDFAnnot_GetFormFieldFlags(self._form, field)
        if kind not in _LISTS and flags & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
            return ""
        return _string(raw.FPDFAnnot_GetFormFieldValue, self._form, field)


def with_values(words: list[Word], values: list[tuple[str, Box]]) -> list[Word]:
    """A page's words, with each value beside its label, or else under it."""
    placed = [((float(at), 0.0, 0.0), word) for at, word in enumerate(words)]
    for text, (left, bottom, right, top) in values:
        level = [(at, word) for at, word in enumerate(words) if bottom <= word.middle <= top]
        before = [(word.left, at) for at, word in level if word.left < left]
        after = [(word.left, at) for at, word in level if word.left >= left]
        above = [
            (word.baseline, word.right < left, -word.left, at)
            for at, word in enumerate(words)
            if word.middle > top and word.left < right
        ]
        value = Word(text, " ", left, right, (bottom + top) / 2 - _SIZE / 4, _SIZE)
        if level:
            at = max(before)[1] if before else min(after)[1]
            place = at + _BESIDE if before else at - _BESIDE
            value.baseline, value.size = words[at].baseline, words[at].size
        else:
            place = min(above)[-1] + _BESIDE if above else -_BESIDE
        if not before:
            value.before = "\n"
        if (following := math.ceil(place)) < len(words):
            # A line break is only a hint, which lets the next word's position decide.
            words[following].before = "\n"
        placed.append(((place, -value.baseline, left), value))
    return [word for _, word in sorted(placed, key=lambda pair: pair[0])]


def _box(annotation: Any) -> Box:
    box = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, box)
    (left, right), (bottom, top) = sorted((box.left, box.right)), sorted((box.bottom, box.top))
    return left, bottom, right, top


def _entry(annotation: Any, key: bytes) -> str:
    return _string(raw.FPDFAnnot_GetStringValue, annotation, key)


def _string(get: Callable[..., int], *arguments: Any) -> str:
    """PDFium is asked for a string twice: for its length, and then for its UTF-16."""
    length = get(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (length // 2))()
    get(*arguments, buffer, length)
    return " ".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").split())
