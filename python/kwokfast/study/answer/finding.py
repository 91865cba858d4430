"""Says in a sentence or two what a study found."""

from msgspec import Struct

from kwokfast.study.answer import words
from kwokfast.study.answer.goal import GoalResult
from kwokfast.study.answer.intervals import Figure
from kwokfast.study.design.study import Study

Figures = dict[str, dict[str, dict[str, Figure]]]  # by variant, workload and name

_SUBJECTS = {
    "lastReady": "the last pod of {} is Ready after",
    "makespan": "the last pod of {} ends after",
    "meanWait": "the average pod of {} is Ready after",
    "p50": "half the pods of {} are Ready within",
    "p90": "nine in ten pods of {} are Ready within",
    "p99": "99 in 100 pods of {} are Ready within",
}


class Focus(Struct, frozen=True):
    workload: str
    figure: str


def choose_focus(study: Study, figures: Figures) -> Focus:
    """By default it is the baseline's largest workload, and of two as large the later one."""
    baseline = study.variants[0]
    sizes = {name: each["pods"].mean or 0 for name, each in figures[baseline.name].items()}
    telling = [it for it in baseline.workloads if not is_incidental(study, it.name)]
    largest = max(telling or baseline.workloads, key=lambda each: (sizes[each.name], each.at))
    name = study.focus[0] or largest.name
    return Focus(name, study.focus[1] or usual_figure(study, name))


def is_incidental(study: Study, workload: str) -> bool:
    """A DaemonSet's pods come with their nodes, so their times mean nothing if those come late."""
    own = (it for variant in study.variants for it in variant.workloads if it.name == workload)
    has_late_nodes = any(variant.has_late_nodes for variant in study.variants)
    return has_late_nodes and workload != study.focus[0] and all(it.is_of_daemon_sets for it in own)


def goal_finding(
    goal: GoalResult,
    figures: Figures,
    clusters: dict[str, dict[str, Figure]],
    focus: Focus,
    horizon: float,
) -> str:
    times = {
        each.variant: figures[each.variant][focus.workload][focus.figure].mean
        for each in goal.played
        if focus.workload in figures[each.variant]
    }

    def outcome(variant: str) -> str:
        time, cost = times.get(variant), clusters[variant]["cost"].mean
        said = f"not every pod of {focus.workload} becomes Ready"
        if time is not None:
            said = f"{_SUBJECTS[focus.figure].format(focus.workload)} {words.span(time)}"
        return said if cost is None else f"{said}, at a cost of {words.money(cost)}"

    aim, plain = " and ".join(goal.meet), next(it.variant for it in goal.played if not it.options)
    over = "" if clusters[plain]["cost"].mean is None else f" over {words.span(horizon)}"
    if (winner := goal.winner) is None:
        quickest = min(times, key=lambda it: (times[it] is None, times[it] or 0), default=plain)
        return f"Nothing meets {aim}. The quickest is {quickest}: {outcome(quickest)}{over}."
    which = (
        "The cheapest way" if goal.minimise == "cost" else f"The way with the least {goal.minimise}"
    )
    if winner == plain:
        return f"{which} to meet {aim} needs no option: {outcome(winner)}{over}."
    before = "never" if (time := times.get(plain)) is None else words.span(time)
    if (cost := clusters[plain]["cost"].mean) is not None:
        before += f" and {words.money(cost)}"
    return (
        f"{which} to meet {aim} is {winner}: {outcome(winner)}{over}, against {before} in {plain}."
    )


def usual_figure(study: Study, workload: str) -> str:
    """When pods keep arriving, the time of the last says little."""
    every = (each for variant in study.variants for each in variant.workloads)
    first = next(each for each in every if each.name == workload)
    return "meanWait" if first.arrives_over_time else "lastReady"


def finding(figures: Figures, focus: Focus) -> str:
    """A pod that was Ready and then lost its place has no less of a time, so that is said too."""
    counts = {
        name: sum(each["preempted"].mean or 0 for each in own.values())
        for name, own in figures.items()
    }
    where = [f"{words.number(count)} in {name}" for name, count in counts.items() if count]
    return _of_the_waits(figures, focus) + (
        f" Pods were preempted: {', '.join(where)}." if where else ""
    )


def _of_the_waits(figures: Figures, focus: Focus) -> str:
    variants = {name: own[focus.workload] for name, own in figures.items() if focus.workload in own}
    baseline, *others = variants
    base, subject = variants[baseline][focus.figure], _SUBJECTS[focus.figure].format(focus.workload)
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
        return f"There is no finding, as not every pod of {focus.workload} ended in {baseline}."
    if base.mean is None:
        stuck = f"In {baseline}, {_stuck(variants[baseline], focus)}"
        return (
            f"{stuck}; with {best}, {subject} {words.span(times[best])}." if best else f"{stuck}."
        )
    own = f"{subject} {words.span(base.mean)}"
    if lost:
        own += f", but {_stuck(variants[baseline], focus)}"
    if best is None:
        worse = [name for name in others if variants[name]["neverReady"].mean]
        tail = f"; with {worse[0]}, {_stuck(variants[worse[0]], focus)}" if worse else ""
        return f"In {baseline}, {own}{tail}."
    ratio, time = variants[best][focus.figure].ratio, words.span(times[best])
    if ratio is None or ratio.noise is None:
        return f"In {baseline}, {own}, and with {best} it is {time}; one run cannot rule out noise."
    if ratio.noise:
        return f"In {baseline}, {own}; the best variant, {best} at {time}, is within the noise."
    if ratio.mean > 1:
        return f"In {baseline}, {own}, which no variant beats: the closest, {best}, takes {time}."
    gain = f"{min(1 - ratio.mean, 0.99):.0%}" if ratio.mean < 0.99 else "under 1%"
    saved = "time" if focus.figure == "makespan" else "waiting"
    against = f"against {words.span(base.mean)} in {baseline}"
    left = variants[best]["neverReady"].mean
    tail = f", but {_stuck(variants[best], focus)}" if left else ""
    return f"With {best}, {subject} {time}, {against}: {gain} less {saved}{tail}."


def _stuck(figures: dict[str, Figure], focus: Focus) -> str:
    never, pods = (words.number(figures[name].mean or 0) for name in ("neverReady", "pods"))
    return f"{never} of the {pods} pods of {focus.workload} never became Ready"
