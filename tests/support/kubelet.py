"""Plays a pod through the rules on a fake clock, applying patches as the API server would."""

import copy

from kwokfast._core import parse_reference
from kwokfast.config.kinds.behaviour import ImageOverrides
from kwokfast.config.settings import Settings
from kwokfast.kube.objects.resources import Load
from kwokfast.kubelet.rules.node.addresses import parse_range
from kwokfast.kubelet.rules.node.status import NodeFacts
from kwokfast.kubelet.rules.node_view import Image, Pull, RangeFull
from kwokfast.kubelet.rules.pod.status import plan_pod
from kwokfast.kubelet.rules.server_fields import ServerFields
from kwokfast.kubelet.rules.spec.usage import Usage
from kwokfast.kubelet.rules.spec.volumes import Storage
from kwokfast.timestamps import stamp_of

T0 = 1_800_000_000.25
JOB = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job"}]}


def container(name="app", **fields):
    return {"name": name, "image": f"r.io/{name}:1"} | fields


def behaving(run_time=None, exit_code=None):
    given = {"kwokfast.io/run-time": run_time, "kwokfast.io/exit-code": exit_code}
    return {"annotations": {key: str(value) for key, value in given.items() if value is not None}}


def apply_status(status, patch):
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    for change in patch.get("conditions", ()):
        merged = conditions.pop(change["type"], {}) | change
        if "$patch" not in change:
            conditions[change["type"]] = {
                key: value for key, value in merged.items() if value is not None
            }
    return copy.deepcopy(status | patch | {"conditions": list(conditions.values())})


class Played:
    """Also the pod's NodeView. Each plan must leave both the pod and the node as they were."""

    def __init__(self, metadata=None, settings=None, disk=None, **spec):
        self.disk, self.pulls = disk, {}  # with no disk, pulls are instant
        self.pod = {
            "metadata": {"name": "p", "namespace": "ns", "uid": "u", "generation": 1}
            | (metadata or {}),
            "spec": {"nodeName": "n", "restartPolicy": "Always", "containers": [container()]}
            | spec,
            "status": {"phase": "Pending"},
        }
        self.settings = Settings(enable_events=True, **(settings or {}))
        self.facts = NodeFacts(host_ips=("127.0.0.1",), allocatable=Load(4000, 8 << 30))
        self.downloads = {}
        self.seen_at, self.others, self.addresses = T0, Load(), ["100.64.0.7"]
        self.notes, self.pressures, self.eviction = {}, frozenset(), ""
        self.image_overrides, self.memory, self.present = ImageOverrides(()), {}, set()
        self.storage, self.unfit, self.server_fields = Storage(), None, ServerFields()

    def usage(self, _pod, spec, _status):
        return Usage(memory=self.memory.get(spec["name"], 0))

    @property
    def is_pulling(self):
        return any(pull.ended_at is None for pull in self.pulls.values())

    def offers(self, reference, _member=""):
        return reference.name in self.present

    def rejection(self, _pod):
        return self.unfit

    @property
    def full_range(self):
        return None if self.addresses else RangeFull([parse_range("100.64.0.0/30")])

    def load_of_others(self):
        return self.others

    def image(self, reference):
        return Image(reference, f"{parse_reference(reference)[0]}@sha256:d")

    def availability(self, reference):
        return "instant" if self.disk is None else "present" if reference in self.disk else "absent"

    def last_pull(self, pull_key):
        return self.pulls.get(pull_key)

    def download_end(self, download_key):
        return self.downloads.get(download_key)

    def decide(self, settings, now):
        """Plan, and take what the plan takes."""
        before = copy.deepcopy((self.pod, self.notes, self.pulls))
        plan = plan_pod(self.pod, self, settings, now)
        assert (self.pod, self.notes, self.pulls) == before
        assert plan.wake_at > now, "the pod would be planned again without end"
        self.notes = plan.notes
        if plan.takes_addresses:
            plan.show_addresses(self.addresses)
        for pull_key in plan.pulls:
            self.pulls[pull_key] = Pull(failures=self.pulls.get(pull_key, Pull()).failures)
        return plan

    def end_pull(self, seconds, error=""):
        """End the one pull under way, and return its image."""
        (pull_key,) = (pull_key for pull_key, pull in self.pulls.items() if pull.ended_at is None)
        self.pulls[pull_key] = Pull(
            T0 + seconds, error, self.pulls[pull_key].failures + bool(error)
        )
        self.disk |= set() if error else {pull_key.reference}
        self.at(seconds)
        return pull_key.reference

    def at(self, seconds, late=False):
        """Apply this moment's plan. Unless it is `late`, the rules must then want nothing more."""
        self.plan = self.decide(self.settings, T0 + seconds)
        self.pod["status"] = apply_status(self.pod["status"], self.plan.status)
        assert late or self.decide(self.settings, T0 + seconds).status == {}
        return self

    def edit(self):
        self.pod["metadata"]["generation"] += 1
        return self.pod["spec"]

    def delete(self, grace=30, at=0):
        self.edit()
        self.pod["metadata"] |= {
            "deletionTimestamp": stamp_of(T0 + at + grace),
            "deletionGracePeriodSeconds": grace,
        }
        return self

    @property
    def phase(self):
        return self.pod["status"]["phase"]

    @property
    def wakes(self):
        return round(self.plan.wake_at - T0, 2)

    @property
    def reasons(self):
        return [event.reason for event in (*self.plan.alerts, *self.plan.events)]

    def condition(self, kind):
        found = {each["type"]: each for each in self.pod["status"]["conditions"]}.get(kind)
        return found and (found["status"], found.get("reason"))

    def status(self, name="app"):
        lists = (value for key, value in self.pod["status"].items() if key.endswith("tatuses"))
        return next(each for statuses in lists for each in statuses if each["name"] == name)

    def state(self, name="app"):
        """Return "running", a waiting reason, or an exit code."""
        ((kind, detail),) = self.status(name)["state"].items()
        return {
            "running": "running",
            "waiting": detail.get("reason"),
            "terminated": detail.get("exitCode"),
        }[kind]
