"""Small studies, as dicts."""

import json
from pathlib import Path

import yaml

HEAD = {"apiVersion": "kwokfast.io/v1alpha1", "kind": "Study"}
FAULTS = Path(__file__).parents[1] / "fixtures/faults"


def study(**fields):
    nodes, workloads = [{"name": "n", "count": 2}], [{"name": "w", "pods": 2, "image": "r.io/a:1"}]
    return HEAD | {"nodes": nodes, "workloads": workloads, "repeats": 1} | fields


def fault(name, monkeypatch, **fields):
    """Return a study from the fixtures, with these fields, and go to its folder."""
    file = FAULTS / (name if "/" in name else f"{name}/study.yaml")
    monkeypatch.chdir(file.parent)
    return yaml.safe_load(file.read_text()) | fields


def causes_of(results, workload, variant="baseline"):
    """Return how many of its pods were never Ready, by the words for why."""
    return {it["text"]: it["pods"] for it in results["diagnoses"][variant][workload]["neverReady"]}


def write(folder, name, *documents):
    path = folder / name
    path.write_text("\n---\n".join(map(json.dumps, documents)))
    return path


def catalog(folder, *images):
    document = HEAD | {"kind": "ImageCatalog", "images": list(images)}
    return str(write(folder, "catalog.yaml", document))


def controller(kind, name, image, pod=None, **spec):
    labels = {"app": name}
    containers = [{"name": "c", "image": image}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers} | (pod or {})}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": labels}}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"template": template} | selector | spec,
    }


def means_of(figures):
    return {name: each["mean"] for name, each in figures.items() if name != "phases"}


def autoscaler(name, percent, **spec):
    """Return a HorizontalPodAutoscaler that keeps a Deployment's pods at that share of their CPU."""
    target = {"type": "Utilization", "averageUtilization": percent}
    usual = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "maxReplicas": 50,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }
    head = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    return head | {"metadata": {"name": name}, "spec": usual | spec}


def service(name, replicas, image="r.io/a:1"):
    """Return a Deployment whose pods each ask for one core."""
    containers = [{"name": "c", "image": image, "resources": {"requests": {"cpu": "1"}}}]
    return controller("Deployment", name, image, {"containers": containers}, replicas=replicas)


def known_means(figures):
    """Leave out what the study does not have, such as a price, a GPU or a drain."""
    return {name: mean for name, mean in means_of(figures).items() if mean is not None}
