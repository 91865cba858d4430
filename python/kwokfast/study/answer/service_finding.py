"""Says in one sentence what a service went through under its load and the study's events."""

import math

from kwokfast.config.units import format_span as span
from kwokfast.study.answer.finding import Clusters, Figures, Focus
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.study import Study
from kwokfast.study.figures.table import money, number


def service_finding(study: Study, figures: Figures, clusters: Clusters, focus: Focus) -> str:
    """Beside the baseline it names the variant that did best, if one did better."""
    name = focus.workload
    baseline, *others = (it for it in study.variants if name in figures[it.name])
    if not figures[baseline.name][name]["pods"].runs:
        return f"There is no finding, as every run of {baseline.name} was invalid."
    is_of_drains = {event.action for event in baseline.events} == {"drain"}

    def leading(variant: Variant) -> float:
        own = figures[variant.name][name][focus.figure]
        mean = (clusters[variant.name]["drainTime"] if is_of_drains else own).mean
        return math.inf if mean is None else mean

    def story(variant: Variant) -> str:
        own, cluster = figures[variant.name][name], clusters[variant.name]
        if (fewest := own["minReady"].mean) is None:
            return f"{name} is never whole"
        time, parts = own[focus.figure].mean, []
        if is_of_drains and variant.events:
            took = cluster["drainTime"].mean
            parts.append(
                "the drain never ends" if took is None else f"the drain takes {span(took)}"
            )
        if focus.figure == "underCapacity":
            how = f"under capacity for {span(time)}" if time else "never under capacity"
            parts.append(f"{name} is {'without a load' if time is None else how}")
        if variant.events or focus.figure != "underCapacity":
            subject = "is" if focus.figure == "underCapacity" else f"{name} is"
            parts.append(
                f"{subject} down to {number(fewest)} serving pod{'' if fewest == 1 else 's'}"
            )
        if focus.figure == "timeToRecover" and not is_of_drains:
            whole = f"is whole again after {span(time)}" if time else "is never short of any"
            parts.append("does not recover" if time is None else whole)
        cost = cluster["cost"].mean if study.horizon else None
        return " and ".join(parts) + ("" if cost is None else f", at a cost of {money(cost)}")

    best = min(others, key=leading, default=None)
    is_better = best and leading(best) < leading(baseline)
    tail = f"; with {best.name}, {story(best)}" if best and is_better else ""
    return f"In {baseline.name}, {story(baseline)}{tail}."
