"""The part of a study's page that shows a service over time: its load, its pods and the nodes."""

import itertools
from collections.abc import Iterator, Sequence
from html import escape

from kwokfast.config.units import format_span as span
from kwokfast.report import timeline
from kwokfast.report.markup import paragraph, prose
from kwokfast.report.timeline import StepLine, Timeline
from kwokfast.study.answer import table
from kwokfast.study.answer.results import Results
from kwokfast.study.answer.setup import event_words
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.study import Study
from kwokfast.study.figures.service import ServiceRun
from kwokfast.study.run_record import Run, valid_runs

_ASKED, _GIVEN, _NODES = "#d55e00", "#0072b2", "#009e73"
_CLOSE_UP_SHARE = 0.05  # if less of the run is shaded, the longest stretch is drawn again
_LEAST_MARGIN = 60.0


def timeline_section(study: Study, runs: Sequence[Run], results: Results) -> Iterator[str]:
    """The baseline and any winner are shown, and the other variants folded away."""
    name, compared = results.focus.workload, table.compared(results)
    leading = (compared[0], results.goal.winner if results.goal else compared[1 % len(compared)])
    drawn = {
        variant.name: "".join(_of_run(variant, run, name))
        for variant in study.variants
        if variant.name in compared and (variant.events or variant.serves_metrics)
        for run in valid_runs(runs, variant.name)[:1]
        if run.services.get(name)
    }
    if not drawn:
        return
    yield f"<h2>What {escape(name)} goes through</h2>"
    yield from (f"<h3>{escape(it)}</h3>{drawn[it]}" for it in drawn if it in leading)
    for variant in (it for it in drawn if it not in leading):
        yield f"<details><summary>{escape(variant)}</summary>{drawn[variant]}</details>"


def _of_run(variant: Variant, run: Run, name: str) -> Iterator[str]:
    service = ServiceRun(run, name)
    steps, end = service.every_step, service.end
    lanes = [
        [
            StepLine("Serving pods", _GIVEN, [(step.at, step.serving) for step in steps]),
            StepLine("Wanted", _ASKED, [(step.at, step.wanted) for step in steps], is_dashed=True),
        ],
        [StepLine("Nodes that take pods", _NODES, _nodes_up(run))],
    ]
    if service.has_load:
        capacity = StepLine("Capacity in cores", _GIVEN, [(it.at, it.capacity) for it in steps])
        lanes.insert(0, [capacity, StepLine("Load", _ASKED, [(it.at, it.load) for it in steps])])
    shaded = service.overloads if service.has_load else service.shortages
    state = "under capacity" if service.has_load else "short of pods"
    total = sum(closes - opens for opens, closes in shaded)
    words = f"It is {state} where shaded, for {span(total)}." if shaded else f"It is never {state}."
    chart = Timeline(lanes, shaded, [event.at for event in run.events])
    yield paragraph(f"This is the run with seed {run.seed}. {words}", "note")
    yield timeline.draw(chart, 0, end, span)
    if told := list(zip(variant.events, run.events, strict=False)):
        items = (f"{event_words(event)}. Nodes affected: {seen.nodes:,}." for event, seen in told)
        yield f"<ol>{''.join(f'<li>{prose(item)}</li>' for item in items)}</ol>"
    opens, closes = max(shaded, key=lambda it: it[1] - it[0], default=(0, end))
    if 0 < total < _CLOSE_UP_SHARE * end:
        margin = max(closes - opens, _LEAST_MARGIN)
        yield paragraph("This is the longest shaded stretch, close up.", "note")
        yield timeline.draw(chart, max(opens - margin / 2, 0), min(closes + margin, end), span)


def _nodes_up(run: Run) -> list[tuple[float, float]]:
    stretches = [stretch for node in run.nodes for stretch in node.up]
    changes = [(begin, 1) for begin, _ in stretches]
    changes += [(end, -1) for _, end in stretches if end < run.simulated_seconds]
    changes.sort()
    counts = itertools.accumulate(change for _, change in changes)
    return list(dict(zip((at for at, _ in changes), counts, strict=True)).items())
