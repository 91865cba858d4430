"""Waits for a condition, and says what the cluster showed if it never holds."""

import time
from collections.abc import Callable
from typing import TypeVar

import yaml

from kwokfast.kube.objects.types import Object
from kwokfast.testing.api import Api

T = TypeVar("T")

_POLL_SECONDS = 0.02
_MOST_OBJECTS, _MOST_EVENTS = 5, 10


def wait_for(api: Api, namespace: str, probe: Callable[[], T], timeout: float) -> T:
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        api.seen.clear()
        try:
            if result := probe():
                return result
            outcome = f"returned {result!r}"
        except (AssertionError, LookupError) as error:
            outcome = f"raised {type(error).__name__}: {error}"
        if time.monotonic() >= deadline:
            break
        time.sleep(_POLL_SECONDS)
    lines = [f"Still not true after {timeout:g} s. The last try {outcome}."]
    # A probe that reads through another client leaves no trace, and its pods are the best guess.
    if not api.seen:
        pods = api.call("GET", path := f"/api/v1/namespaces/{namespace}/pods")["items"]
        api.seen |= {f"{path}/{each['metadata']['name']}": each for each in pods}
    lines += [_state(path, api.seen[path]) for path in list(api.seen)[:_MOST_OBJECTS]]
    if len(api.seen) > _MOST_OBJECTS:
        lines.append(f"... and {len(api.seen) - _MOST_OBJECTS} more objects.")
    warnings = f"/api/v1/namespaces/{namespace}/events?fieldSelector=type%3DWarning"
    for event in api.call("GET", warnings)["items"][-_MOST_EVENTS:]:
        subject = event["involvedObject"].get("name")
        lines.append(f"Warning {event.get('reason')} on {subject}: {event.get('message')}")
    raise AssertionError("\n".join(lines))


def _state(path: str, resource: Object | None) -> str:
    """The spec and the data are left out, as they may hold secrets."""
    if resource is None:
        return f"{path} does not exist."
    metadata = resource["metadata"]
    ours = {key: it for key, it in metadata.get("annotations", {}).items() if "kwokfast.io/" in key}
    shown = {
        "annotations": ours,
        **{field: metadata.get(field) for field in ("deletionTimestamp", "finalizers")},
        "taints": (resource.get("spec") or {}).get("taints"),
        "status": resource.get("status"),
    }
    text = yaml.safe_dump({key: it for key, it in shown.items() if it}, sort_keys=False)
    return f"The last state of {path}:\n" + "".join(f"  {it}\n" for it in text.splitlines())
