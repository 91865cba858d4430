"""Says where a fake node's traces differ from a real one's."""

import itertools
import math
import re
from typing import NamedTuple

from tests.real.cases import CASES, UNUSED
from tests.real.node import PAUSE

LASTING_SECONDS = TOLERANCE_SECONDS = 3.0
LOAD_TOLERANCE = 0.15
# What the runtime adds to the kubelet's words.
_RUNTIME_WORDS = re.compile(
    r"(rpc error: code = \w+ desc = )?(failed to pull and unpack image .*)?not found$"
)


class State(NamedTuple):
    began: float
    ended: float
    fields: dict


def states_of(trace, *, has_user=True):
    """Return the pod's states in order. The last one is what it was when it went."""
    fields, rows = {}, []
    for at, changed in trace["changes"]:
        fields = {name: value for name, value in (fields | changed).items() if value is not None}
        rows.append((at, _comparable(fields, has_user)))
    rows = [next(run) for _, run in itertools.groupby(rows, key=lambda row: row[1])]
    ends = [*(at for at, _ in rows[1:]), math.inf]
    return [State(at, ended, fields) for (at, fields), ended in zip(rows, ends, strict=True)]


def _comparable(fields, has_user):
    """Leave out the differences that docs/internals/accuracy.md lists as such."""
    shown = {}
    for name, value in fields.items():
        if has_user or ".user." not in name:
            shown[name] = _kubelets_words(value) if name.endswith(".waiting.message") else value
    for container in [
        name.removesuffix("restartCount") for name in fields if name.endswith(".restartCount")
    ]:
        # A kubelet mostly shows the exit during a back-off, and kwokfast shows CrashLoopBackOff.
        backs_off = fields.get(f"{container}state.waiting.reason") == "CrashLoopBackOff"
        if backs_off or f"{container}state.terminated.exitCode" in fields:
            last = f"{container}lastState" if backs_off else f"{container}state"
            own = {
                name: shown.pop(name)
                for name in list(shown)
                if re.match(rf"{container}(state|lastState)", name)
            }
            shown |= {
                name.replace(last, f"{container}end"): it
                for name, it in own.items()
                if name.startswith(last)
            }
    return shown


def _kubelets_words(message):
    return _RUNTIME_WORDS.sub("not found", message)


def state_differences(real, fake, tolerance):
    """Each lasting state of either must be in the other too, and begin and end within tolerance."""
    for side, own, others in (("real", real, fake), ("fake", fake, real)):
        for state in (each for each in own if each.ended - each.began >= LASTING_SECONDS):
            if any(
                each.fields == state.fields and _gap(each, state) <= tolerance for each in others
            ):
                continue
            nearest = min(others, key=lambda each: (len(_unlike(each, state)), _gap(each, state)))
            if unlike := _unlike(state, nearest):
                yield f"from {state.began:g} s only the {side} one has {unlike}"
            elif side == "real" or state.ended - state.began >= LASTING_SECONDS + tolerance:
                yield f"a {side} state lasts from {state.began:g} to {state.ended:g} s, and the other's from {nearest.began:g} to {nearest.ended:g}"


def _gap(one, other):
    ends = 0 if one.ended == other.ended else abs(one.ended - other.ended)
    return max(abs(one.began - other.began), ends)


def _unlike(one, other):
    names = one.fields.keys() | other.fields.keys()
    return {
        it: one.fields.get(it) for it in sorted(names) if one.fields.get(it) != other.fields.get(it)
    }


def events_of(trace):
    """A probe that meets a container as it is being stopped fails by chance, so that is left out."""
    deleted_at = next((at for at, changed in trace["changes"] if changed.get("deleting")), math.inf)
    return {
        (kind, reason, _kubelets_words(message))
        for at, kind, reason, message in trace["events"]
        if reason != "Unhealthy" or at < deleted_at
    }


def case_differences(real, fake):
    """Return the differences of each case."""
    has_user = not real["versions"]["containerRuntimeVersion"].startswith("containerd://1.")
    found = {}
    for name, ours in fake["traces"].items():
        theirs, tolerance = real["traces"][name], TOLERANCE_SECONDS + CASES[name].get("slack", 0)
        states = [states_of(each, has_user=has_user) for each in (theirs, ours)]
        found[name] = list(state_differences(*states, tolerance))
        found[name] += [
            f"only the real one has the Event {it}" for it in events_of(theirs) - events_of(ours)
        ]
        found[name] += [
            f"only the fake one has the Event {it}" for it in events_of(ours) - events_of(theirs)
        ]
    return found


def load_of(run):
    """Return the count of status writes, and that of Events."""
    traces = run["traces"].values()
    writes = sum(
        bool(changed.keys() - {"deleting", "gone"})
        for it in traces
        for _, changed in it["changes"][1:]
    )
    return {"status writes": writes, "Events": sum(len(each["events"]) for each in traces)}


def load_differences(real, fake):
    for (name, theirs), ours in zip(load_of(real).items(), load_of(fake).values(), strict=True):
        if abs(ours / theirs - 1) > LOAD_TOLERANCE:
            yield f"{ours} {name}, where the real one has {theirs}"


def names_in(images):
    """Return all names in a node's image list.

    containerd removes an image name by name, so a kubelet can list one whose names are null.
    """
    return [name for image in images for name in image["names"] or ()]


def without_pause(images):
    """containerd 1.6 does not pin its pause image, so whether that is collected is left out."""
    return [image for image in images if PAUSE not in names_in([image])]


def image_differences(real, fake):
    for when, ours in fake["images"].items():
        theirs = real["images"][when]
        if when == "collected":
            ours, theirs = without_pause(ours), without_pause(theirs)
            if UNUSED in names_in(theirs):
                yield "the real node has not collected its images"
        if ours != theirs:
            yield f"the {when} image list is {ours}, and the real one's {theirs}"


def unlisted(differences):
    """Return the cases with a difference that is not a known one."""
    known = {name: CASES[name].get("but", "^$") for name in differences}
    found = {
        name: [it for it in each if not re.search(known[name], it)]
        for name, each in differences.items()
    }
    return {name: each for name, each in found.items() if each}


def needed_by(names):
    return {CASES[name].get("needs") for name in names}
