"""Says in one sentence what a study found."""

from msgspec import Struct

from kwokfast.config.units import format_span as span
from kwokfast.study.answer.goal import GoalResult
from kwokfast.study.answer.intervals import Figure
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.study import Goal, Study
from kwokfast.study.figures.table import FIGURES, money, number, shown, title_of

Figures = dict[str, dict[str, dict[str, Figure]]]  # by variant, workload and name
Clusters = dict[str, dict[str, Figure]]  # by variant and name


class Focus(Struct, frozen=True):
    workload: str
    figure: str


def choose_focus(study: Study, figures: Figures) -> Focus:
    """By default it is the baseline's workload with a load, else its largest, else its latest."""
    baseline = study.variants[0]
    sizes = {name: each["pods"].mean or 0 for name, each in figures[baseline.name].items()}
    telling = [it for it in baseline.workloads if not is_incidental(study, it.name)]
    largest = max(
        telling or baseline.workloads, key=lambda it: (bool(it.load), sizes[it.name], it.at)
    )
    name = study.focus[0] or largest.name
    return Focus(name, study.focus[1] or usual_figure(study, name))


def is_incidental(study: Study, workload: str) -> bool:
    """A DaemonSet's pods come with their nodes, so their times mean nothing if those come late."""
    own = (it for variant in study.variants for it in variant.workloads if it.name == workload)
    has_late_nodes = any(variant.has_late_nodes for variant in study.variants)
    return has_late_nodes and workload != study.focus[0] and all(it.is_of_daemon_sets for it in own)


def goal_finding(
    study: Study, goal: GoalResult, figures: Figures, clusters: Clusters, focus: Focus
) -> str:
    assert study.goal
    variants, aim = {variant.name: variant for variant in study.variants}, _aim(study.goal, study)
    if (winner := goal.winner) is None:
        times = {
            name: time
            for name in (candidate.variant for candidate in goal.played)
            if focus.workload in figures[name]
            and (time := figures[name][focus.workload][focus.figure].mean) is not None
        }
        if (quickest := min(times, key=times.__getitem__, default=None)) is None:
            return f"Nothing keeps {aim}."
        name, took = _named(variants[quickest]), span(times[quickest])
        return f"Nothing keeps {aim}; the quickest is {name}, at {took}."
    *workload, least = study.goal.minimise
    value = (figures[winner][workload[0]] if workload else clusters[winner])[least].mean
    cost, tail = clusters[winner]["cost"].mean, ""
    if least not in ("cost", "nodes") or (least == "nodes" and not variants[winner].swept_nodes):
        tail = f", with {title_of(least).lower()} at {shown(least, value)}"
    if cost is not None and study.horizon:
        tail += f", for {money(cost)}"
    verb = "keep" if (variants[winner].swept_nodes or 0) > 1 else "keeps"
    return f"{_named(variants[winner], is_first=True)} {verb} {aim}{tail}."


def _named(variant: Variant, *, is_first: bool = False) -> str:
    if (nodes := variant.swept_nodes) is not None:
        return "1 node" if nodes == 1 else f"{nodes:,} nodes"
    if not variant.options:
        return "The study as it is" if is_first else "the study as it is"
    return variant.name


def _aim(goal: Goal, study: Study) -> str:
    """Return what the goal keeps, such as "nine in ten waits under 30 min"."""
    workloads = {
        it.name
        for variant in study.variants
        for it in variant.workloads
        if not (it.is_of_daemon_sets or it.is_only_policy)
    }
    parts = []
    for expectation in goal.meet:
        *workload, figure = expectation.references[0]
        if (limit := expectation.limit) is None:
            return "to the goal"
        under = FIGURES[figure].within if workload else ""
        where = f" in {workload[0]}" if workload and len(workloads) > 1 else ""
        parts.append(
            f"{under or title_of(figure).lower() + ' under'} {shown(figure, limit)}{where}"
        )
    return " and ".join(parts)


def usual_figure(study: Study, workload: str) -> str:
    """When pods keep arriving, the time of the last says little."""
    every = (each for variant in study.variants for each in variant.workloads)
    first = next(each for each in every if each.name == workload)
    if first.load:
        return "underCapacity"
    if first.is_service and any(variant.events for variant in study.variants):
        return "timeToRecover"
    return "meanWait" if first.arrives_over_time else "lastReady"


def finding(figures: Figures, focus: Focus) -> str:
    variants = {name: own[focus.workload] for name, own in figures.items() if focus.workload in own}
    baseline, *others = variants
    base, subject = (
        variants[baseline][focus.figure],
        FIGURES[focus.figure].after.format(focus.workload),
    )
    if not base.runs:
        return f"There is no finding, as every run of {baseline} was invalid."
    if not variants[baseline]["pods"].mean:
        return f"There is no finding, as {focus.workload} had no pods in {baseline}."
    # A variant that leaves more pods behind has not won, however quick the rest were.
    lost = variants[baseline]["neverReady"].mean or 0
    times = {
        name: mean
        for name in others
        if (mean := variants[name][focus.figure].mean) is not None
        and (variants[name]["neverReady"].mean or 0) <= lost
    }
    best = min(times, key=times.__getitem__, default=None)
    if base.mean is None and not lost:
        return (
            f"There is no finding, as not all the work of {focus.workload} was done in {baseline}."
        )
    if base.mean is None:
        stuck = f"In {baseline}, {_stuck(variants[baseline], focus)}"
        return f"{stuck}; with {best}, {subject} {span(times[best])}." if best else f"{stuck}."
    own = f"{subject} {span(base.mean)}"
    if lost:
        own += f", but {_stuck(variants[baseline], focus)}"
    if best is None:
        worse = [name for name in others if variants[name]["neverReady"].mean]
        tail = f"; with {worse[0]}, {_stuck(variants[worse[0]], focus)}" if worse else ""
        return f"In {baseline}, {own}{tail}."
    ratio, time = variants[best][focus.figure].ratio, span(times[best])
    if ratio is None or ratio.noise is None:
        return f"In {baseline}, {own}, and with {best} it is {time}; one run cannot rule out noise."
    if ratio.noise:
        return f"In {baseline}, {own}; the best variant, {best} at {time}, is within the noise."
    if ratio.mean > 1:
        return f"In {baseline}, {own}, which no variant beats: the closest, {best}, takes {time}."
    gain = f"{min(1 - ratio.mean, 0.99):.0%}" if ratio.mean < 0.99 else "under 1%"
    saved = "time" if focus.figure == "makespan" else "waiting"
    against = f"against {span(base.mean)} in {baseline}"
    left = variants[best]["neverReady"].mean
    tail = f", but {_stuck(variants[best], focus)}" if left else ""
    return f"With {best}, {subject} {time}, {against}: {gain} less {saved}{tail}."


def _stuck(figures: dict[str, Figure], focus: Focus) -> str:
    never, pods = (number(figures[name].mean or 0) for name in ("neverReady", "pods"))
    return f"{never} of the {pods} pods of {focus.workload} never became Ready"
