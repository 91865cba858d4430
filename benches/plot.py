"""`python -m benches.plot RESULTS.json... > plot.svg`: our costs as shares of kwok's.

Of several results for one workload, such as with light pods and without, the worst is drawn.
"""

import json
import sys
from pathlib import Path

from benches.measure import median
from kwokfast.report.plots import bar_plot

_FIGURES = ("CPU, s", "peak memory, MiB", "API server and etcd CPU, s")
_STYLE = '<style>text{font:12px sans-serif}</style><rect width="100%" height="100%" fill="#fff"/>'


def main() -> None:
    worst: dict[str, float] = {}
    for path in sys.argv[1:]:
        for title, table in json.loads(Path(path).read_text())["results"].items():
            if "kwok" in table:
                ours = next(iter(table.values()))
                for figure in _FIGURES:
                    share = median(ours, figure) / median(table["kwok"], figure)
                    label = f"{title.partition(':')[0]}: {figure.partition(',')[0]}"
                    worst[label] = max(share, worst.get(label, 0))
    rows = [(label, [1.0, share]) for label, share in worst.items()]
    plot = bar_plot(rows, lambda share: "kwok" if share == 1 else f"kwokfast {share:.2f}")
    print(plot.replace('role="img">', f'xmlns="http://www.w3.org/2000/svg">{_STYLE}'))


if __name__ == "__main__":
    main()
