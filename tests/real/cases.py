"""Turns cases.yaml into pods, and into one list of what to do when."""

from pathlib import Path
from typing import NamedTuple

import yaml

APP = "r.example/app:1"
UNUSED = "r.example/large:1"  # once the cases are over
CASES = yaml.safe_load((Path(__file__).parent / "cases.yaml").read_text())
# The rates of the registry, and the flags that say the same to kwokfast.
CONNECTION_RATE, REQUEST_DELAY = 4e6, 0.1
FLAGS = [
    "--profile=realistic",
    "--image-connection-bandwidth=4M",
    "--image-pull-latency=400ms",
    "--wait-for-config-keys",
    "--file-check-frequency=1s",
    "--image-gc-high-threshold=1",
    "--image-gc-low-threshold=0",
    "--minimum-image-ttl-duration=0s",
]
_GAP, _UNTIL = 1.0, 10
_SPEC = {"dnsPolicy": "Default", "terminationGracePeriodSeconds": 5}
_OWN_FIELDS = (
    "app",
    "metadata",
    "until",
    "grace",
    "steps",
    "objects",
    "after",
    "static",
    "slack",
    "but",
    "needs",
)


class Step(NamedTuple):
    at: float
    case: str
    verb: (
        str  # create, delete, patch, a subresource to patch, or "write" and "remove" for a manifest
    )
    body: object = None


def pod_of(name):
    case = CASES[name]
    spec = _SPEC | {"containers": [{"name": "app"} | case.get("app", {})]}
    spec |= {field: value for field, value in case.items() if field not in _OWN_FIELDS}
    for field in spec.keys() & {"containers", "initContainers"}:
        spec[field] = [{"image": APP} | each for each in spec[field]]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name} | case.get("metadata", {}),
        "spec": spec,
    }


def schedule(pods):
    """`pods` has the pod of each case that is to be played."""
    steps, at = [], 0.0
    for name, pod in pods.items():
        case = CASES[name]
        at += case.get("after", _GAP)
        steps += [Step(0, name, "create", each) for each in case.get("objects", ())]
        begin, end = ("write", "remove") if case.get("static") else ("create", "delete")
        steps.append(Step(at, name, begin, pod))
        steps.append(Step(at + case.get("until", _UNTIL), name, end, case.get("grace")))
        for step in case.get("steps", ()):
            ((verb, body),) = (each for each in step.items() if each[0] != "at")
            steps.append(Step(at + step["at"], name, verb, body))
    return sorted(steps, key=lambda step: step.at)
