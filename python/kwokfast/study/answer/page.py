"""A study's page: one HTML file with no script and nothing to fetch. All text is escaped."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources

from kwokfast.report.page import html_page
from kwokfast.report.plots import COLOURS
from kwokfast.study.answer import charts, table, words
from kwokfast.study.answer.intervals import Figure
from kwokfast.study.answer.results import Results, valid_runs
from kwokfast.study.answer.setup import NOT_MODELLED, setup_rows
from kwokfast.study.design.study import Study
from kwokfast.study.figures import PHASES, never_ready, pods_of
from kwokfast.study.run_record import Run

_ByVariant = dict[str, dict[str, Figure]]


def render_page(study: Study, runs: Sequence[Run], results: Results) -> str:
    colours = dict(zip(results.variants, itertools.cycle(COLOURS)))
    repeats = f"the mean of {study.repeats} runs" if study.repeats > 1 else "from one run"
    parts = [
        f"<h1>{escape(results.title)}</h1>",
        _text(results.finding, "finding"),
        _text(
            f"Simulated by kwokfast on the real Kubernetes scheduler and controllers. "
            f"Each figure is {repeats}.",
            "note",
        ),
        *(_text(line, "problem") for line in table.problems(results)),
    ]
    for workload, figure in table.sections(study, results):
        own = table.figures_by_variant(results, workload)
        parts.append(f"<h2>Workload {escape(workload)}</h2>")
        if any(each["pods"].mean or not each["pods"].runs for each in own.values()):
            parts += _leading_figure(own, figure, colours)
            parts += (_text(line, "problem") for line in table.never_ready_lines(results, workload))
            parts += _over_time(study, runs, workload, colours)
            parts += _split(own, results, workload)
            parts += _all_figures(own)
        else:
            parts.append(_text("It made no pods.", "note"))
    parts += _background(study, results)
    style = resources.files(__package__).joinpath("page.css").read_text()
    return html_page(results.title, style, "".join(parts))


def _leading_figure(own: _ByVariant, name: str, colours: dict[str, str]) -> Iterator[str]:
    rows = []
    for variant, figures in own.items():
        figure, text = figures[name], table.cell(name, figures[name])
        if figure.runs and figure.mean is None:
            text = "never" if figures["neverReady"].mean else "no pods"
        if figure.ratio:
            text += f", {table.ratio(figure).replace(' (', ' of the baseline (', 1)}"
        rows.append(
            charts.Bar(variant, colours[variant], text, figure.mean, figure.low, figure.high)
        )
    yield f"<h3>{words.NAMES[name][0]}</h3>"
    yield _text(
        "Shorter is better. Whiskers and brackets are 95 % intervals over runs. "
        "A difference marked as noise is no larger than runs differ by.",
        "note",
    )
    yield charts.bars(rows)


def _over_time(
    study: Study, runs: Sequence[Run], workload: str, colours: dict[str, str]
) -> Iterator[str]:
    lines, from_creation = [], False
    for variant in study.variants:
        for each in (it for it in variant.workloads if it.name == workload):
            from_creation = from_creation or each.arrives_over_time
            valid = valid_runs(runs, variant.name)
            times = sorted(
                pod.ready - (pod.created if from_creation else each.at)
                for run in valid
                for pod in pods_of(run, workload)
                if pod.ready is not None
            )
            if pods := len(times) + sum(never_ready(run, workload).total() for run in valid):
                lines.append(charts.Curve(variant.name, colours[variant.name], times, pods))
    if lines:
        yield "<h3>Pods Ready over time</h3>"
        origin = "each pod's creation" if from_creation else "the start of the workload"
        yield _text(f"The share of all its pods, by the time since {origin}.", "note")
        yield charts.curves(lines)


def _split(own: _ByVariant, results: Results, workload: str) -> Iterator[str]:
    rows = []
    for variant, figures in own.items():
        if bottleneck := results.diagnoses[variant][workload].bottleneck:
            phases = {phase: figures[phase].mean or 0.0 for phase in PHASES}
            longest, whole = words.span(max(phases.values())), words.span(sum(phases.values()))
            rows.append((variant, f"Bottleneck: {bottleneck}, {longest} of {whole}", phases))
    if rows:
        yield "<h3>Where the time went</h3>"
        yield _text("Each bar is the whole wait of the slowest tenth of the pods.", "note")
        yield charts.split(rows)


def _all_figures(own: _ByVariant) -> Iterator[str]:
    def cell(name: str, figure: Figure) -> str:
        varies = words.shown(name, figure.low) != words.shown(name, figure.high)
        below = [table.interval(name, figure)] if varies else []
        if figure.ratio and name not in ("pods", "neverReady"):
            times = f"{words.ratio(figure.ratio.mean)} times"
            below.append(f"{times}, noise" if figure.ratio.noise else times)
        return table.cell(name, figure) + "".join(
            f"<small>{charts.prose(each)}</small>" for each in below
        )

    rows = (
        [words.NAMES[name][0], *(cell(name, each[name]) for each in own.values())]
        for name in table.shown_figures(own)
    )
    yield "<h3>All figures</h3>"
    yield _table(["", *own], rows)


def _background(study: Study, results: Results) -> Iterator[str]:
    yield "<h2>Settings</h2>"
    rows = (map(escape, row) for row in setup_rows(study))
    yield _table(["Variant", "What", "Value"], rows, "settings")
    if results.expectations:
        yield "<h3>Expectations</h3>"
        yield _list(
            f"{'Met' if it.passed else 'Not met'}: {it.expect}" for it in results.expectations
        )
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    lag = max((run.lag_seconds for run in results.runs if not run.invalid), default=0)
    pace = "No time was skipped." if results.real_time else "Time was skipped only while idle."
    yield "<h2>How it was run</h2>"
    yield _list(
        [
            f"Versions: {versions}.",
            f"Each of {len(results.runs)} runs had a new cluster. Seeds count from {study.seed}.",
            f"{pace} The machine held no pod of a valid run up for more than {words.span(lag)}.",
            *results.notes,
        ]
    )
    yield "<h2>What is not modelled</h2>"
    yield _list(NOT_MODELLED)


def _text(text: str, style: str) -> str:
    return f'<p class="{style}">{charts.prose(text)}</p>'


def _list(items: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def _table(header: Iterable[str], html_rows: Iterable[Iterable[str]], style: str = "") -> str:
    head = "".join(f"<th>{escape(each)}</th>" for each in header)
    body = "".join("<tr>" + "".join(f"<td>{it}</td>" for it in row) + "</tr>" for row in html_rows)
    return f'<div class="scroll"><table class="{style}"><tr>{head}</tr>{body}</table></div>'
