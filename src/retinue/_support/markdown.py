"""Writing tables in Markdown."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Markdown fills a short row by itself, and one very wide row must not widen all the others.
_MAX_PADDED_WIDTH = 100
# A table may grow to about this many times its own size when merged cells are repeated.
_MAX_GROWTH = 50


class Spanning(NamedTuple):
    """A cell, with the number of rows and of columns that it covers."""

    text: str
    rows: int = 1
    columns: int = 1


class SpanningRows:
    """Collects the rows of a file that marks each covered cell, as Word and RTF do.

    Attributes:
        column: The column at which the next cell begins.
    """

    def __init__(self) -> None:
        self.rows: list[list[Spanning]] = []
        self.column = 0
        # For each column of this row and of the last, the row and index of the cell that fills it.
        self._owners: dict[int, tuple[list[Spanning], int]] = {}
        self._owners_above = self._owners

    def start_row(self, skipped: int = 0) -> None:
        """Begin a row, whose first `skipped` columns have no cells."""
        self.rows.append([Spanning("")] * skipped)
        self.column = skipped
        self._owners_above, self._owners = self._owners, {}

    def add(self, text: str, width: int, *, joins: str = "") -> None:
        """Add a cell, unless it `joins` one that is `above` it or to its `left`."""
        cells = self.rows[-1]
        if joins == "above" and self.column in self._owners_above:
            row, at = self._owners[self.column] = self._owners_above[self.column]
            row[at] = row[at]._replace(rows=row[at].rows + 1)
        elif joins == "left" and cells:
            cells[-1] = cells[-1]._replace(columns=cells[-1].columns + width)
        else:
            self._owners[self.column] = cells, len(cells)
            cells.append(Spanning(text, 1, width))
        self.column += width


def table_row(cells: Iterable[str]) -> str:
    """One row, on one line."""
    cells = list(cells)
    line = "|".join(cells)
    if line.count("|") < len(cells):
        # No cell has a bar to be escaped, so all can be tidied at once, which is much quicker.
        line = " ".join(line.split()).replace(" |", "|").replace("| ", "|")
        return f"| {line.replace('|', ' | ')} |"
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def table_header(cells: Sequence[str]) -> str:
    """The first two lines of a table."""
    return f"{table_row(cells)}\n{table_row(['---'] * len(cells))}"


def table(rows: Iterable[Sequence[str]]) -> str:
    """A table whose first row is its header. Empty rows are left out."""
    filled = [row for row in rows if any(cell.strip() for cell in row)]
    if not filled:
        return ""
    width = max(map(len, filled))
    body = (table_row(_padded(row, min(width, _MAX_PADDED_WIDTH))) for row in filled[1:])
    return "\n".join([table_header(_padded(filled[0], width)), *body])


def merged_table(rows: Sequence[Sequence[Spanning]], *, is_nested: bool = False) -> str:
    """A table whose cells may be merged.

    One inside a cell of another goes on one line with no repeats, which each level would multiply.
    """
    if not is_nested:
        return table(unmerged(rows))
    lines = (", ".join(cell.text for cell in row if cell.text) for row in rows)
    return "; ".join(filter(None, lines))


def _padded(row: Sequence[str], width: int) -> list[str]:
    return [*row, *[""] * (width - len(row))]


def unmerged(rows: Sequence[Sequence[Spanning]]) -> list[list[str]]:
    """A grid in which a merged cell is repeated, so that each row makes sense alone.

    As in HTML, a row does not list the cells that reach down into it from above. A cell that
    spans a row alone, such as a section's title, is written once. Repeats that would make the
    table many times larger are written as a ditto mark, and in the end are left out.
    """
    grid: list[dict[int, str]] = [{} for _ in rows]
    places = characters = _MAX_GROWTH * sum(len(cell.text) + 1 for row in rows for cell in row)
    for top, cells in enumerate(rows):
        left = 0
        is_alone = len(cells) == 1 and not grid[top]
        for text, height, width in cells:
            while left in grid[top]:
                left += 1
            if (height > 1 or width > 1) and places > 0:
                covered = grid[top : top + max(height, 1)]
                columns = range(left, left + min(max(width, 1), _MAX_PADDED_WIDTH))
                repeats = len(covered) * len(columns) - 1
                places -= repeats
                characters -= repeats * len(text)
                repeat = text if characters > 0 or not text else "〃"
                for below in covered:
                    below.update(dict.fromkeys(columns, "" if is_alone else repeat))
                    below[left] = repeat
            grid[top][left] = text
    return [[cells.get(at, "") for at in range(max(cells, default=-1) + 1)] for cells in grid]
