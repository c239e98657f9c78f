"""How the sheets of an .ods file look. It stores each cell's text as it was shown."""

import zipfile
from itertools import product
from typing import Any

from lxml import etree

from retinue._support.marks import PLAIN, Look, marked, needs_marks
from retinue._support.opendocument import (
    DRAW,
    OFFICE,
    TABLE,
    TEXT,
    Styles,
    annotation,
    number_of,
    shared_styles,
)
from retinue._support.parts import integer
from retinue._support.workbooks.looks import Address, Looks, Style, TooSparse, check_extent

_NUMERIC = ("float", "percentage", "currency")
_MAX_COLUMNS = 16_384
# Equal neighbours are stored once, so each stored cell may stand for some more.
_USUAL_REPEATS = 100
_MAX_REPEATED_CELLS = 1_000_000


class OdsLooks:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        shared = shared_styles(archive)
        self._styles = Styles(*shared)
        self._sheets: dict[str, Looks] = {}
        self._room = _MAX_REPEATED_CELLS
        self._start_sheet()
        tables = (f"{TABLE}table", f"{TABLE}table-column", f"{TABLE}table-row")
        wanted = (f"{OFFICE}automatic-styles", *tables)
        with archive.open("content.xml") as file:
            for _, element in etree.iterparse(file, tag=wanted, resolve_entities=False):
                if element.tag.endswith("styles"):
                    self._styles = Styles(*shared, element)
                elif element.tag.endswith("column"):
                    self._see_column(element)
                elif element.tag.endswith("row"):
                    self._see_row(element)
                    element.clear()
                else:
                    self._sheets[element.get(f"{TABLE}name")] = self._looks
                    self._start_sheet()

    def __call__(self, title: str) -> Looks:
        return self._sheets[title]

    def _start_sheet(self) -> None:
        self._looks = Looks()
        self._row = self._width = self._filled = 0
        self._column_styles: list[str | None] = []

    def _see_column(self, element: Any) -> None:
        first = len(self._column_styles)
        count = min(number_of(element, "columns-repeated"), _MAX_COLUMNS - first)
        self._column_styles += [element.get(f"{TABLE}default-cell-style-name")] * count
        if element.get(f"{TABLE}visibility", "visible") != "visible":
            self._looks.hidden_columns += range(first, first + count)

    def _see_row(self, row: Any) -> None:
        rows = range(self._row, self._row + number_of(row, "rows-repeated"))
        self._row, column = rows.stop, 0
        if row.get(f"{TABLE}visibility", "visible") != "visible":
            self._looks.hidden_rows += rows[:100]
        for cell in row:
            columns = range(column, column + number_of(cell, "columns-repeated"))
            column = columns.stop
            if len(cell) or cell.get(f"{OFFICE}value-type"):
                self._filled += 1
                self._width = max(self._width, column)
                self._room += _USUAL_REPEATS - max(len(rows) * len(columns), 0)
                if self._room < 0:
                    raise TooSparse("its cells are repeated too often")
                for at in product(rows, columns):
                    self._see_cell(cell, at)
                check_extent(rows.stop, self._width, self._filled)

    def _see_cell(self, cell: Any, at: Address) -> None:
        looks = self._looks
        usual = self._column_styles[at[1]] if at[1] < len(self._column_styles) else None
        if self._styles.look(cell.get(f"{TABLE}style-name", usual)).struck:
            looks.styles[at] = Style(struck=True)
        runs: list[tuple[str, Look]] = []
        for child in cell:
            if child.tag == f"{TEXT}p":
                runs += [*self._styles.runs(child), ("\n", PLAIN)]
            elif child.tag == f"{OFFICE}annotation":
                looks.comments[at] = annotation(child)
            elif child.tag.startswith(DRAW):
                looks.text_boxes.append(" ".join("".join(child.itertext()).split()))
        if cell.get(f"{OFFICE}value-type") in _NUMERIC:
            looks.numbers[at] = marked(runs).strip()
        elif needs_marks(runs) or _is_kept_as_shown(cell):
            looks.texts[at] = marked(runs).strip()
        height, width = number_of(cell, "rows-spanned"), number_of(cell, "columns-spanned")
        if height > 1 or width > 1:
            looks.merged.append((at, (at[0] + height - 1, at[1] + width - 1)))


def _is_kept_as_shown(cell: Any) -> bool:
    """calamine gives nothing for an error, and "PT26H30M" for a time of more than a day."""
    hours = cell.get(f"{OFFICE}time-value", "").removeprefix("PT").partition("H")[0]
    return "error" in cell.values() or integer(hours) > 23
