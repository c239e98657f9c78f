"""A workbook's sheets as rows of text, with what a reader of those rows should know."""

import datetime
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, BinaryIO, NamedTuple

from retinue._support.archives import open_archive
from retinue._support.decoding import FilePath, UnreadableFile
from retinue._support.extras import needs_extra
from retinue._support.marks import numeral, struck
from retinue._support.number_formats import changes_numbers, general, shown
from retinue._support.workbooks.looks import Address, Looks, Style, TooSparse
from retinue._support.workbooks.merging import unmerge

# A postcode or a telephone number, whose format gives it its zeros and its hyphens.
_CODE_FORMAT = re.compile(r"%|^[^.]*0[^.,]*0")
_CODE = re.compile(r"\D{0,9}0\d[^.,%]*|\(?\d+[-) ]+\d+-[-\d]+")
_EXAMPLES = 5
_NO_STYLE = Style()


class Content(NamedTuple):
    """A sheet's rows, each with its number. `warnings` say what the rows do not show."""

    rows: Iterator[tuple[int, list[str]]]
    warnings: list[str]
    text_boxes: list[str]


class Sheet(NamedTuple):
    name: str
    is_hidden: bool
    read: Callable[[], Content]


def sheets(file: BinaryIO, name: FilePath, *, as_shown: bool = True) -> Iterator[Sheet]:
    """Each worksheet, which can be read until the iterator ends.

    Args:
        as_shown: Cells are as a reader sees them. Otherwise they are fit for sums: numbers are
            exact and have no signs around them, and comments are left to the warnings.
    """
    with needs_extra("files"):
        import lxml  # noqa: F401
        import python_calamine as calamine

    def looks_of(title: str) -> Looks:
        """Values are worth having where the rest cannot be read, so a failure is a warning."""
        try:
            return looks_reader()(title)
        except TooSparse as error:
            raise UnreadableFile(name, f"it is too large: {error}") from error
        except Exception:
            return Looks(unread=["number formats, such as percentages, and comments"])

    def read(title: str) -> Content:
        looks = looks_of(title)
        try:
            sheet = workbook.get_sheet_by_name(title, load_merged_cells=not is_ods)
        except calamine.CalamineError as error:
            raise UnreadableFile(name, f"the sheet {title!r} is damaged ({error})") from error
        return _Writer(sheet, looks, as_shown).content()

    with ExitStack() as stack:
        file.seek(0)
        # `is_zipfile` would also find the theme that Excel keeps, zipped, inside an .xls file.
        archive = stack.enter_context(open_archive(file, name)) if file.read(2) == b"PK" else None
        is_ods = archive is not None and "content.xml" in archive.NameToInfo
        matters = changes_numbers if as_shown else _matters_to_sums
        looks_reader = cache(partial(_looks_reader, file, archive, matters))
        if is_ods:
            # calamine loads all of its sheets at once, so their extent is checked beforehand.
            looks_of("")
        file.seek(0)
        try:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
        except calamine.PasswordError as error:
            raise UnreadableFile(name, "it is encrypted") from error
        except calamine.CalamineError as error:
            file.seek(0)
            if "EncryptedPackage".encode("utf-16-le") in file.read():
                raise UnreadableFile(name, "it is encrypted") from error
            raise UnreadableFile(name, f"it is damaged, or not a workbook ({error})") from error
        for about in workbook.sheets_metadata:
            if about.typ == calamine.SheetTypeEnum.WorkSheet:
                is_hidden = about.visible != calamine.SheetVisibleEnum.Visible
                yield Sheet(about.name, is_hidden, partial(read, about.name))


def _matters_to_sums(code: str) -> bool:
    return changes_numbers(code) and any(map(_CODE_FORMAT.search, code.split(";")))


def _looks_reader(
    file: BinaryIO, archive: zipfile.ZipFile | None, matters: Callable[[str], bool]
) -> Callable[[str], Looks]:
    """What gives a sheet's looks by its title, for the workbook's format."""
    if archive is None:
        from retinue._support.workbooks.xls import XlsLooks

        file.seek(0)
        return XlsLooks(file.read(), matters)
    if "content.xml" in archive.NameToInfo:
        from retinue._support.workbooks.ods import OdsLooks

        return OdsLooks(archive)
    from retinue._support.workbooks.xlsx import XlsxLooks

    return XlsxLooks(archive, matters)


class _Writer:
    """Puts one sheet's values and looks together."""

    def __init__(self, sheet: Any, looks: Looks, as_shown: bool) -> None:
        self._looks = looks
        self._as_shown = as_shown
        self._warnings = [f"its {what} were not read" for what in looks.unread]
        self._values: list[list[Any]] = sheet.to_python(preserve_errors=True) if sheet.start else []
        start: Address = sheet.start or (0, 0)
        self._top, self._left = start
        self._merged = looks.merged or _merged_cells(sheet)

    def content(self) -> Content:
        looks = self._looks
        rows: Any = (list(map(_cell_text, cells)) for cells in self._values)
        if looks.styles or looks.texts or looks.numbers or looks.comments or self._merged:
            self._format()
            rows = list(rows)
            self._unmerge(rows)
            self._add_comments(rows)
        self._warn("formulas have no saved result", looks.uncalculated)
        height, width = len(self._values), len(self._values[0]) if self._values else 0
        hidden = [f"row {at + 1}" for at in looks.hidden_rows if 0 <= at - self._top < height]
        columns = (at for at in looks.hidden_columns if 0 <= at - self._left < width)
        hidden += (f"column {numeral(at + 1, 'A')}" for at in columns)
        if hidden:
            self._warnings.append(f"what it hides is included ({_some(hidden)})")
        boxes = list(filter(None, looks.text_boxes))
        return Content(enumerate(rows, self._top + 1), self._warnings, boxes)

    def _within(self, at: Address) -> Address | None:
        """An address in the sheet as indexes into the rows."""
        row, column = at[0] - self._top, at[1] - self._left
        is_inside = 0 <= row < len(self._values) and 0 <= column < len(self._values[row])
        return (row, column) if is_inside else None

    def _format(self) -> None:
        """Put text in place of each value that is not shown plainly."""
        styles, numbers, texts = self._looks.styles, self._looks.numbers, self._looks.texts
        struck_cells, shares = [], {}
        for at in {**styles, **numbers, **texts} if numbers or texts else styles:
            if (place := self._within(at)) is None:
                continue
            cells, column = self._values[place[0]], place[1]
            value = cells[column]
            if at in texts:
                cells[column] = texts[at] or value
                continue
            format, is_struck = styles.get(at, _NO_STYLE)
            if type(value) in (int, float):
                seen = numbers.get(at) or shown(value, format)
                if self._as_shown or _CODE.fullmatch(seen):
                    cells[column] = seen
                elif "%" in seen and value and column not in shares:
                    shares[column] = f"{general(value)} in {_name(at)} is shown as {seen}"
            if is_struck and (text := _cell_text(cells[column])):
                struck_cells.append(at)
                cells[column] = struck(text) if self._as_shown else text
        if shares:
            self._warnings.append(f"percentages are fractions here: {_some([*shares.values()])}")
        if not self._as_shown:
            self._warn("cells that are struck out are included", struck_cells)

    def _unmerge(self, rows: list[list[str]]) -> None:
        if not self._merged:
            return
        top, left = self._top, self._left
        ranges = [((a - top, b - left), (c - top, d - left)) for (a, b), (c, d) in self._merged]
        repeated, single = unmerge(rows, ranges, amounts=self._as_shown)
        if not self._as_shown:
            for cells, warning in (
                (repeated, "merged cells are repeated in each row and column that they cover"),
                (single, "merged numbers are only in their first cell, so that sums are right"),
            ):
                self._warn(warning, [(row + top, column + left) for row, column in cells])

    def _add_comments(self, rows: list[list[str]]) -> None:
        apart = []
        for at, text in sorted(self._looks.comments.items()):
            if self._as_shown and (place := self._within(at)):
                rows[place[0]][place[1]] += text
            else:
                apart.append(_name(at) + text)
        if self._as_shown:
            self._looks.text_boxes += apart
        elif apart:
            self._warnings.append(f"it has comments: {_some([text[:200] for text in apart])}")

    def _warn(self, warning: str, cells: Sequence[Address]) -> None:
        if cells:
            self._warnings.append(f"{warning} ({_some([*map(_name, sorted(cells))])})")


def _merged_cells(sheet: Any) -> list[tuple[Address, Address]]:
    from python_calamine import MergedCellsNotLoaded, MergedCellsNotSupported

    try:
        return list(sheet.merged_cell_ranges)
    except (MergedCellsNotLoaded, MergedCellsNotSupported):
        return []


def _name(at: Address) -> str:
    return f"{numeral(at[1] + 1, 'A')}{at[0] + 1}"


def _some(examples: list[str]) -> str:
    more = f" and {len(examples) - _EXAMPLES:,} more" if len(examples) > _EXAMPLES else ""
    return ", ".join(examples[:_EXAMPLES]) + more


def _cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return general(value)
    if type(value) is datetime.date:
        return value.isoformat()
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    # An error, such as #DIV/0!, has its text as its `value`.
    return str(getattr(value, "value", value))
