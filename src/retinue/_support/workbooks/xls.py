"""How the sheets of an .xls file look."""

import io
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import xlrd

from retinue._support.marks import Look, comment, marked, needs_marks
from retinue._support.number_formats import BUILT_IN
from retinue._support.workbooks.looks import Looks, Style

_RISES = {1: 1, 2: -1}
_FIRST_OWN_FORMAT = 164


class XlsLooks:
    """`matters` says of a format code whether the cells that have it are wanted."""

    def __init__(self, data: bytes, matters: Callable[[str], bool]) -> None:
        self._book = xlrd.open_workbook(
            file_contents=data,
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,
            logfile=io.StringIO(),
        )
        styles = enumerate(map(self._style, self._book.xf_list))
        self._styles = {at: style for at, style in styles if style.struck or matters(style.format)}

    def _style(self, cell_format: Any) -> Style:
        key = cell_format.format_key
        code = self._book.format_map[key].format_str if key >= _FIRST_OWN_FORMAT else None
        return Style(code or BUILT_IN.get(key, ""), self._look(cell_format.font_index).struck)

    def _look(self, index: int) -> Look:
        font = self._book.font_list[index]
        return Look(bool(font.struck_out), _RISES.get(font.escapement, 0))

    def __call__(self, title: str) -> Looks:
        looks, sheet = Looks(), self._book.sheet_by_name(title)
        for row in range(sheet.nrows if self._styles else 0):
            for column in range(sheet.row_len(row)):
                if style := self._styles.get(sheet.cell_xf_index(row, column)):
                    looks.styles[row, column] = style
        for at, changes in sheet.rich_text_runlist_map.items():
            text, font = sheet.cell_value(*at), self._book.xf_list[sheet.cell_xf_index(*at)]
            spans = pairwise([(0, font.font_index), *changes, (len(text), 0)])
            runs = [(text[start:end], self._look(index)) for (start, index), (end, _) in spans]
            if needs_marks(runs):
                looks.texts[at] = marked(runs)
        looks.comments = {at: comment(note.text) for at, note in sheet.cell_note_map.items()}
        looks.hidden_rows = [at for at, row in sheet.rowinfo_map.items() if row.hidden]
        looks.hidden_columns = [at for at, column in sheet.colinfo_map.items() if column.hidden]
        self._book.unload_sheet(title)
        return looks
