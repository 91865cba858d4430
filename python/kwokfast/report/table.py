"""Plain-text tables."""

from collections.abc import Sequence

from kwokfast.report.runs import LabelledReport, figures


def render_table(runs: Sequence[LabelledReport]) -> str:
    return columns(figures(runs))


def columns(rows: list[list[str]]) -> str:
    """Align the first column left and the others right. No cell can steer the terminal."""
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(lines)
