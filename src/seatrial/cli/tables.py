"""Plain tables whose cells are never cut or wrapped, so that ids and paths can be copied from them."""

from collections.abc import Sequence

from seatrial.report.text import one_line


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[" " * (len(cell) - len(cell.lstrip(" "))) + one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
