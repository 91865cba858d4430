"""Writes a recorded cluster as a study, and says what was left out."""

import csv
import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from kwokfast.catalog.census import catalog_entries
from kwokfast.cluster.populate.templates import GPU, GROUP_LABEL
from kwokfast.config.files.documents import to_yaml
from kwokfast.config.kinds.catalog import API_VERSION
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.images import image_key
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.columns import ONLY_IF_MAPPED
from kwokfast.study.design.schema import KIND, MAX_PODS
from kwokfast.study.record.cluster import Amounts, RecordedCluster, RecordedPod
from kwokfast.study.record.placement import GONE, Placement, RecordedGroup, place, unique_names

STUDY_FILE = "study.yaml"
_MAX_WORKLOADS = 12
_SETTLING_SECONDS = 1800  # for the pods that were already there to start
_TYPICAL_RATES = {
    "image-pull-bandwidth": "1G",
    "image-connection-bandwidth": "50M",
    "image-unpack-rate": "90M",
    "image-pull-latency": "1s",
}
_HEAD = (
    "# The rates under settings are typical ones, and were not measured on this cluster.\n"
    "# `kwokfast catalog calibrate -o rates.yaml` fits them; add that file to image-catalog.\n"
)
_OWN_COLUMNS = ("cpu", "memory", GPU)

_Groups = dict[str, tuple[RecordedGroup, int]]  # by a node's name, with its index there


def study_files(cluster: RecordedCluster, window: float) -> tuple[dict[str, str], list[str]]:
    """Return each file's text by its name, and sentences on what they hold and what they do not."""
    left_out, recorded = cluster.left_out, cluster.pods
    if not cluster.nodes or not recorded:
        reasons = "".join(f"; {count:,} {why}" for why, count in left_out.items())
        raise ConfigError(
            f"it needs both nodes and pods, as `kubectl get nodes,pods -A` gives{reasons}"
        )
    since = max(pod.created for pod in recorded) - window
    wanted = [
        it for it in recorded if it.duration is None or (it.created >= since and not it.daemon_set)
    ]
    left_out["pods had ended, and are older than --window or of a DaemonSet"] = len(recorded) - len(
        wanted
    )
    placement = place(cluster.nodes, wanted)
    left_out["pods do not fit beside the newer ones on their nodes"] = placement.unfit
    groups = {node: (it, index) for it in placement.groups for index, node in enumerate(it.nodes)}
    daemons = [pod for pod in placement.pods if pod.daemon_set]
    others = [pod for pod in placement.pods if not pod.daemon_set]
    old = [pod._replace(created=0) for pod in others if pod.created < since]
    recent = [pod for pod in others if pod.created >= since]

    images = catalog_entries(cluster.census.images)
    files = {"catalog.yaml": to_yaml(_document("ImageCatalog", images=images))}
    workloads: list[Object] = []
    if daemons:
        files["daemon-sets.yaml"] = to_yaml(*_daemon_sets(daemons, groups))
        workloads.append({"name": "daemon-sets", "manifest": "daemon-sets.yaml"})
    start = (_SETTLING_SECONDS if daemons or old else 0) - (recent[0].created if recent else 0)
    parts = _by_namespace(recent)
    for name, pods in {"already-running": old, **parts}.items():
        for first in range(0, len(pods), MAX_PODS):
            own = f"{name}-part-{first // MAX_PODS + 1}" if first else name
            files[f"{own}.csv"], columns = _csv(pods[first : first + MAX_PODS], groups)
            at = {} if pods is old else {"at": f"{start + pods[first].created:.0f}s"}
            workloads.append({"name": own, **at, "csv": f"{own}.csv", **columns})
    study = _document(
        KIND,
        nodes=list(map(_group, placement.groups)),
        settings={"image-catalog": ["catalog.yaml"], **_TYPICAL_RATES},
        workloads=workloads,
        variants={"baseline": {}, "swarm": {"settings": {"image-peers": "swarm"}}},
        **({"focus": next(iter(parts))} if parts else {}),
    )
    summary = [
        f"Recorded {len(groups):,} nodes in {len(placement.groups)} groups, "
        f"{len(recent):,} arrivals, {len(old) + len(daemons):,} other pods "
        f"and {len(images):,} images.",
        *_guesses(placement, images),
        *(f"Left out: {count:,} {why}." for why, count in left_out.most_common() if count),
    ]
    return files | {STUDY_FILE: _HEAD + to_yaml(study)}, summary


def _guesses(placement: Placement, images: list[Object]) -> Iterator[str]:
    listed = {image_key(name) for image in images for name in image["names"]}
    used = {it for pod in placement.pods for it in (*pod.images, *pod.image_volumes)}
    if unknown := {it for it in used if image_key(it) not in listed}:
        yield (
            f"No node lists {len(unknown):,} of the pods' images, such as {min(unknown)}, "
            "so add their sizes to its catalog, which `kwokfast catalog resolve` can find."
        )
    for group in placement.groups:
        if group.name == GONE:
            yield f"{len(group.nodes):,} nodes have gone. The group {GONE} has room for their pods."
        elif group.is_tight:
            yield (
                f"The group {group.name} is so full that its pods are held to the nodes that they "
                "ran on. To let the scheduler choose, take `node` out of each `columns`."
            )


def _document(kind: str, **fields: object) -> Object:
    return {"apiVersion": API_VERSION, "kind": kind, **fields}


def _quantities(amounts: Amounts) -> dict[str, str]:
    return {
        name: f"{amount}m" if name == "cpu" else str(amount) for name, amount in amounts.items()
    }


def _group(group: RecordedGroup) -> Object:
    others = _quantities(group.room)
    fields: Object = {"name": group.name, "count": len(group.nodes), "cpu": others.pop("cpu", "0")}
    fields["memory"] = f"{math.ceil(int(others.pop('memory', 0)) / 1024)}Ki"
    fields["maxPods"] = int(others.pop("pods", 0))
    if GPU in others:
        fields["gpus"] = int(others.pop(GPU))
    if disk := max(group.disk, int(others.pop("ephemeral-storage", 0))):
        fields["ephemeralStorage"] = f"{math.ceil(disk / 1024)}Ki"
    return fields | ({"resources": others} if others else {})


def _by_namespace(pods: list[RecordedPod]) -> dict[str, list[RecordedPod]]:
    """The largest namespaces are a workload each, the largest first, and the rest share one."""
    largest = [name for name, _ in Counter(it.namespace for it in pods).most_common(_MAX_WORKLOADS)]
    names = unique_names({it: it for it in largest}, ("others", "daemon-sets", "already-running"))
    parts: dict[str, list[RecordedPod]] = {name: [] for name in names.values()}
    for pod in pods:
        parts.setdefault(names.get(pod.namespace, "others"), []).append(pod)
    return parts


def _csv(pods: list[RecordedPod], groups: _Groups) -> tuple[str, Object]:
    """Return the text, and the workload's `columns` if it needs any."""
    rows = []
    for pod in pods:
        (group, index), asks = groups[pod.node], _quantities(pod.requests)
        # So few bytes would be taken for a number that lacks its unit.
        memory = pod.requests.get("memory", 0)
        rows.append(
            {
                "job_id": re.sub(r"^[^a-z0-9]+", "", f"{pod.namespace}/{pod.name}"),
                "submit_time": f"{pod.created - pods[0].created:.0f}",
                "duration": "" if pod.duration is None else f"{pod.duration:.0f}",
                "image": " ".join(pod.images),
                "cpu": asks.get("cpu"),
                "memory": f"{math.ceil(memory / 1024)}Ki"
                if 0 < memory < 4 << 20
                else asks.get("memory"),
                "gpus": asks.get(GPU),
                "priority": str(pod.priority),
                "node_group": group.name,
                "node": f"{group.name}-{index}" if group.is_tight else "",
                "resources": " ".join(f"{it}={asks[it]}" for it in asks if it not in _OWN_COLUMNS),
                "image_volumes": " ".join(pod.image_volumes),
            }
        )
    needed = [name for name in ONLY_IF_MAPPED if any(row.get(name) for row in rows)]
    names = [name for name in rows[0] if name in needed or name not in ONLY_IF_MAPPED]
    writer = csv.DictWriter(
        text := io.StringIO(), names, extrasaction="ignore", lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue(), {"columns": {name: name for name in needed}} if needed else {}


def _daemon_sets(pods: list[RecordedPod], groups: _Groups) -> list[Object]:
    """Each runs, as its newest pod has it, on the groups of nodes where it was found."""
    members: defaultdict[tuple[str, str], list[RecordedPod]] = defaultdict(list)
    for pod in pods:
        members[pod.namespace, pod.daemon_set].append(pod)
    made = []
    for key, name in unique_names({key: key[1] for key in members}).items():
        newest = max(members[key], key=lambda pod: pod.created)
        where = sorted({groups[pod.node][0].name for pod in members[key]})
        test = {"key": GROUP_LABEL, "operator": "In", "values": where}
        terms = {"nodeSelectorTerms": [{"matchExpressions": [test]}]}
        containers: list[Object] = [
            {"name": f"app-{number}", "image": it} for number, it in enumerate(newest.images)
        ]
        requests = _quantities(newest.requests)
        limits = {
            it: requests[it] for it in requests if it not in ("cpu", "memory", "ephemeral-storage")
        }
        containers[0]["resources"] = {"requests": requests, "limits": limits}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        template = {
            "metadata": {"labels": {"daemon-set": name}},
            "spec": {"affinity": affinity, "containers": containers},
        }
        spec = {"selector": {"matchLabels": {"daemon-set": name}}, "template": template}
        made.append(
            {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}
        )
    return made
