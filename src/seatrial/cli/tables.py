"""Plain tables whose cells are never cut or wrapped, so that ids and paths can be copied from them."""

from collections.abc import Sequence

from seatrial.report.text import one_line


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [list(map(_on_one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _on_one_line(cell: str) -> str:
    """Fold a cell, and keep its indent."""
    return cell.removesuffix(cell.lstrip(" ")) + one_line(cell)
