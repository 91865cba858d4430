"""Reads a study's events, which fail, reclaim and drain its nodes."""

from kwokfast.config.selectors import parse_selector
from kwokfast.errors import ConfigError
from kwokfast.study.design import fields
from kwokfast.study.design.plan import NodeEvent
from kwokfast.study.design.schema import EventFields

_NEEDED = {
    "at": "say when it happens, such as 10h",
    "do": "say what happens: fail, reclaim or drain",
    "nodes": 'give a label selector, such as pool=web, or "" for all nodes',
}


def read_events(given: list[EventFields], place: str) -> list[NodeEvent]:
    """Return them in the order of their times."""
    events = [
        _read_event(event, f"{place}: events[{event.name[:64] or position}]")
        for position, event in enumerate(given)
        if not event.omit
    ]
    return sorted(events, key=lambda event: event.at)


def _read_event(given: EventFields, place: str) -> NodeEvent:
    for name, remedy in _NEEDED.items():
        if getattr(given, name) is None:
            raise ConfigError(f"{place}.{name}: {remedy}")
    assert given.do and given.nodes is not None
    optional = {
        "for": (given.lasts, ("fail", "drain")),
        "notice": (given.notice, ("reclaim",)),
        "atOnce": (given.at_once, ("drain",)),
    }
    for name, (value, actions) in optional.items():
        if value is not None and given.do not in actions:
            raise ConfigError(f"{place}.{name}: it goes only with {' and '.join(actions)}")
    fields.parsed(parse_selector, given.nodes, f"{place}.nodes")
    if (lasts := fields.seconds(given.lasts, f"{place}.for")) == 0 and given.do == "fail":
        raise ConfigError(f"{place}.for: it is over before it has begun")
    return NodeEvent(
        place=place,
        at=fields.seconds(given.at, f"{place}.at") or 0.0,
        action=given.do,
        selector=given.nodes.strip(),
        share=given.share or 1.0,
        lasts=lasts,
        notice=fields.seconds(given.notice, f"{place}.notice") or 0.0,
        at_once=given.at_once or 1,
    )
