"""Tables as people save them: CSV with any separator, and workbooks."""

import csv
import io
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, TextIO, TypeAlias

from msgspec import Struct, structs

from retinue._support.decoding import FilePath, UnreadableFile, as_text, open_bytes, open_text
from retinue._support.extras import needs_extra
from retinue._support.formats import COMPOUND_FILE, WORKBOOK_SUFFIXES
from retinue._support.workbooks.sheets import Content, Sheet, sheets

Row: TypeAlias = tuple[int, list[str]]

MAX_CELL_CHARACTERS = 1 << 24
_WORKBOOK_SIGNATURES = (b"PK", COMPOUND_FILE, b"\x09")
_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 200
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


class Table(Struct, frozen=True):
    """A table whose rows are read on demand, once.

    Attributes:
        header: The names of the columns. It is empty only if the file is.
        title: The lines above the header.
        rows: Each row that is not empty, with its line or row number. Cells are stripped, and a
            short row is padded to the header's width.
        header_line: The line or row number of the header.
        warnings: What a reader of the rows should know, such as that some are hidden.
    """

    header: list[str]
    title: list[str]
    rows: Iterator[Row]
    header_line: int = 1
    warnings: Sequence[str] = ()


def read_table(path: FilePath, sheet: str | int | None = None, *, as_shown: bool = False) -> Table:
    """Read CSV, TSV or a workbook. `sheet` is a name or an index; the default is the first in use.

    A workbook's numbers are exact, unless they are wanted `as_shown` by their formats. Raises
    `UnreadableFile`, and so may `rows`.
    """
    if Path(path).suffix.lower() not in WORKBOOK_SUFFIXES:
        return table_from(separated_rows(open_text(path), path))
    names = []
    with open_bytes(path) as file, closing(sheets_of(file, path, as_shown=as_shown)) as found:
        for index, each in enumerate(found):
            names.append(each.name)
            is_named = sheet == index or str(sheet).casefold() == each.name.casefold()
            if not each.is_hidden if sheet is None else is_named:
                content = each.read()
                boxes = [f"it also says: {text}" for text in content.text_boxes]
                table = table_from(content.rows, [*content.warnings, *boxes])
                if sheet is not None:
                    return table
                if table.header:
                    if later := ", ".join(other.name for other in found if not other.is_hidden):
                        note = f"this is the sheet {each.name}, and the workbook also has {later}"
                        return structs.replace(table, warnings=[note, *table.warnings])
                    return table
    if sheet is not None:
        raise UnreadableFile(path, f"it has no sheet {sheet!r}, only {', '.join(names)}")
    return table_from([])


def sheets_of(
    file: BinaryIO, name: FilePath, *, as_shown: bool = True
) -> Generator[Sheet, None, None]:
    """A workbook's sheets. Many programs export a web page or CSV under the name of an .xls."""
    start = file.read(8)
    file.seek(0)
    if Path(name).suffix.lower() != ".xls" or start.startswith(_WORKBOOK_SIGNATURES):
        yield from sheets(file, name, as_shown=as_shown)
        return
    text = as_text(file, name).read()
    if "urn:schemas-microsoft-com:office:spreadsheet" in text[:2000] and "<Workbook" in text[:2000]:
        raise UnreadableFile(name, "it is an XML spreadsheet from 2003. Save it as .xlsx")
    if text.lstrip().startswith(("<", "MIME-Version")):
        with needs_extra("files"):
            from retinue._support.html import tables_in

            found = tables_in(text) if text.lstrip().startswith("<") else []
        if not found:
            raise UnreadableFile(name, "it is a web page with no table. Save it as .xlsx")
    else:
        found = [[cells for _, cells in separated_rows(io.StringIO(text), name)]]
    for number, cells in enumerate(found, 1):
        yield Sheet(f"Sheet{number}", False, partial(Content, enumerate(cells, 1), [], []))


def table_from(rows: Iterable[Row], warnings: Sequence[str] = ()) -> Table:
    """Find the header among numbered rows."""
    raw_widths: dict[int, int] = {}
    filled = _trimmed(rows, raw_widths)
    sample = list(islice(filled, _SAMPLE_ROWS))
    if not sample:
        return Table([], [], filled, warnings=warnings)
    at = _header_index([cells for _, cells in sample], [raw_widths[line] for line, _ in sample])
    line, header = sample[at]
    title = [" ".join(filter(None, cells)) for _, cells in sample[:at]]
    if len(header) < (width := max(len(cells) for _, cells in sample[at:])) <= raw_widths[line]:
        # The header has cells for the last columns, and leaves them without names.
        header = header + [""] * (width - len(header))
    body = chain(sample[at + 1 :], filled)
    padded = ((number, cells + [""] * (len(header) - len(cells))) for number, cells in body)
    return Table(header, title, padded, line, warnings)


def _trimmed(rows: Iterable[Row], widths: dict[int, int]) -> Iterator[Row]:
    """Rows without their empty last cells. `widths` is told how wide the first of them were."""
    for number, raw in rows:
        cells = list(map(str.strip, raw))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            if len(widths) < _SAMPLE_ROWS:
                widths[number] = len(raw)
            yield number, cells


def _header_index(rows: list[list[str]], raw_widths: list[int]) -> int:
    """The header is the first row that is as wide as the table usually is."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0
    width = max(widths, key=lambda width: (widths[width], width))
    for index, cells in enumerate(rows):
        below = rows[index + 1] if index + 1 < len(rows) else [""]
        has_words_below = all(below) and not any(map(_NUMBER.fullmatch, below))
        is_centred_title = sum(map(bool, cells)) == 1 and (width > 2 or has_words_below)
        if sum(map(bool, cells)) > 2 and [*map(len, rows[index : index + 3])] == [len(cells)] * 3:
            # A table of its own, though another beside or below it is wider.
            width = min(width, len(cells))
        if len(cells) >= width and not is_centred_title:
            # A header that leaves its last columns unnamed is narrower than the data below it.
            is_data = any(map(_NUMBER.fullmatch, cells))
            if index and is_data and len(rows[index - 1]) > width / 2:
                return index - 1
            # Among words, only the empty cells that it ends in tell such a header from a title.
            if not any(map(_NUMBER.fullmatch, [*cells, *below])):
                for at, above in enumerate(rows[:index]):
                    if raw_widths[at] >= width and len(above) > width / 2 and _names_columns(above):
                        return at
            return index
    return 0


def _names_columns(cells: list[str]) -> bool:
    """Whether a row is like a header, and unlike a line above one such as "Printed:, 4 March"."""
    words = (cell for cell in cells if not cell.endswith(":") and not re.search(r"\d", cell))
    return len(cells) > 1 and all(cells[1:]) and len(set(words)) == len(cells)


def separated_rows(file: TextIO, name: FilePath) -> Generator[Row, None, None]:
    """The rows of CSV text, under whichever separator it uses. Closes the file at the end."""
    if csv.field_size_limit() < MAX_CELL_CHARACTERS:
        csv.field_size_limit(MAX_CELL_CHARACTERS)
    with file:
        sample = list(islice(file, _SAMPLE_ROWS))
        declared = _DECLARED_SEPARATOR.fullmatch(sample[0]) if sample else None
        if declared:
            sample[0] = "\n"
        separator = declared[1] if declared else _separator_of(sample)
        line = 1
        ended = False

        def lines() -> Iterator[str]:
            nonlocal ended
            yield from chain(sample, file)
            ended = True

        reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                if ended:
                    raise UnreadableFile(name, f"a quote on line {line} is never closed")
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise UnreadableFile(name, f"line {line} is not valid CSV ({error})") from error


def _separator_of(lines: list[str]) -> str:
    """The one that splits the most rows alike. `csv.Sniffer` is misled by titles and by `1,5`."""

    def agreement(separator: str) -> tuple[int, int]:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            widths = Counter(len(cells) for cells in rows if any(map(str.strip, cells)))
        except csv.Error:
            return 0, 0
        unsplit = widths.pop(1, 0)
        best = max(((count, width) for width, count in widths.items()), default=(0, 0))
        return best if best[0] * 3 > unsplit and (best[0] > 1 or not unsplit) else (0, 0)

    best = max(_SEPARATORS, key=agreement)
    return best if any(agreement(best)) else ","
