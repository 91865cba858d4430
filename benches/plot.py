"""`python -m benches.plot RESULTS.json > plot.svg`: our costs as shares of kwok's."""

import json
import sys
from html import escape
from pathlib import Path

from benches.measure import median
from kwokfast.report.charts import COLOURS

_FIGURES = ("CPU, s", "peak memory, MiB", "API server and etcd CPU, s")
_WIDTH, _ROW_HEIGHT = 760, 56


def shares_in(path: Path) -> dict[str, float]:
    shares = {}
    for title, table in json.loads(path.read_text())["results"].items():
        for figure in _FIGURES if "kwok" in table else ():
            label = f"{title.partition(':')[0]}: {figure.partition(',')[0]}"
            shares[label] = median(table["kwokfast"], figure) / median(table["kwok"], figure)
    return shares


def draw(shares: dict[str, float]) -> str:
    scale = (_WIDTH - 90) / max(1.0, *shares.values())
    height = len(shares) * _ROW_HEIGHT
    lines = [
        f'<svg viewBox="0 0 {_WIDTH} {height}" xmlns="http://www.w3.org/2000/svg">',
        '<style>text{font:12px sans-serif}</style><rect width="100%" height="100%" fill="#fff"/>',
    ]
    for row, (label, share) in enumerate(shares.items()):
        top = row * _ROW_HEIGHT
        lines.append(f'<text y="{top + 14}">{escape(label)}</text>')
        bars = ((top + 20, scale, "kwok"), (top + 35, share * scale, f"kwokfast {share:.2f}"))
        for (y, width, text), colour in zip(bars, COLOURS, strict=False):
            lines.append(f'<rect y="{y}" width="{width:.1f}" height="12" fill="{colour}"/>')
            lines.append(f'<text x="{width + 6:.1f}" y="{y + 11}">{text}</text>')
    return "\n".join([*lines, "</svg>", ""])


if __name__ == "__main__":
    sys.stdout.write(draw(shares_in(Path(sys.argv[1]))))
