"""Holds the store against a naive model, under random events, delays, relists and writes."""

import itertools
import json
import math
import random

import pytest

from kwokfast._core import Store
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import CatalogImage
from kwokfast.config.selectors import Selection, parse_selector
from kwokfast.config.settings import Settings

CAP = 4
NODES = ["n0", "n1", "n2"]
SIZES = {number: 100 * (number // 2 + 1) for number in range(9)}  # with ties


def names(number):
    return [
        f"docker.io/library/i{number}@sha256:{str(number) * 64}",
        f"docker.io/library/i{number}:latest",
    ]


SPELLINGS = {
    spelling: number
    for number in SIZES
    for spelling in (f"i{number}", f"library/i{number}:latest", *names(number))
    if "@" not in spelling
}


def render(disk):
    entries = [{"names": names(number), "sizeBytes": size} for number, size in disk.items()]
    return sorted(entries, key=lambda entry: (-entry["sizeBytes"], entry["names"]))[:CAP]


class Model:
    def __init__(self):
        self.nodes, self.pods = {}, {}
        self.pods_at = math.inf  # the version that the pod stream has reached, once it has a list

    def in_use(self, name):
        used = [image for node, images in self.pods.values() if node == name for image in images]
        return {SPELLINGS[image] for image in used if image in SPELLINGS}

    def apply(self, resource, key, value):
        if resource == "pods":
            self.pods.pop(key, None)
            if value:
                self.pods[key] = (
                    value["spec"]["nodeName"],
                    [c["image"] for c in value["spec"]["containers"]],
                )
        elif not value or not value["metadata"]["labels"]:
            self.nodes.pop(key, None)
        else:
            self.apply_node(key, value["metadata"], value["status"]["images"])
        self.reach(self.pods_at)

    def reach(self, version):
        """Pods bring a node their images only once their stream has caught up with it."""
        self.pods_at = version
        for name, node in self.nodes.items():
            node["since"] = 0 if node["since"] <= version else node["since"]
            for number in () if node["since"] else self.in_use(name):
                node["disk"].setdefault(number, SIZES[number])

    def apply_node(self, name, metadata, listed):
        old = self.nodes.get(name)
        old = old if old and old["uid"] == metadata["uid"] else None
        if old and old["version"] == metadata["resourceVersion"]:
            return
        disk = {SPELLINGS[entry["names"][1]]: entry["sizeBytes"] for entry in listed}
        if old and (listed == old["seen"] or listed in old["sent"]):
            disk = old["disk"]
        elif old:
            disk = {it: old["disk"][it] for it in self.in_use(name) & old["disk"].keys()} | disk
        self.nodes[name] = {
            "uid": metadata["uid"],
            "version": metadata["resourceVersion"],
            "disk": disk,
            "since": old["since"] if old else int(metadata["resourceVersion"]),
            "seen": listed,
            "sent": [],
        }


class Run:
    def __init__(self, seed):
        self.random, self.model = random.Random(seed), Model()
        catalog = tuple(CatalogImage(size, tuple(names(number))) for number, size in SIZES.items())
        self.store = Store(
            IndexOptions.of(Settings(node_status_max_images=CAP), catalog),
            Selection(labels=parse_selector("ours")),
        )
        self.server = {"nodes": {}, "pods": {}}
        self.pending = {"nodes": [], "pods": []}
        self.numbers = itertools.count()
        self.announced = set()

    def put(self, resource, key, value):
        value = json.loads(json.dumps(value))
        value["metadata"]["resourceVersion"] = str(next(self.numbers))
        self.server[resource][key] = value
        self.pending[resource].append(("MODIFIED", key, value))

    def delete(self):
        resource = self.random.choice(["nodes", "pods", "pods", "pods"])
        if self.server[resource]:
            key = self.random.choice(list(self.server[resource]))
            self.put(resource, key, self.server[resource][key])
            self.pending[resource][-1] = ("DELETED", key, self.server[resource].pop(key))

    def change_node(self):
        name, draw = self.random.choice(NODES), self.random
        fresh = {
            "metadata": {"name": name, "uid": f"u{next(self.numbers)}"},
            "status": {"images": []},
        }
        node = json.loads(json.dumps(self.server["nodes"].get(name, fresh)))
        node["metadata"]["labels"] = {"ours": ""} if draw.random() < 0.9 else {}
        if draw.random() < 0.4:
            chosen = draw.sample(list(SIZES), draw.randint(0, 6))
            node["status"]["images"] = [
                {"names": names(n), "sizeBytes": draw.choice([SIZES[n], 250])} for n in chosen
            ]
        self.put("nodes", name, node)

    def change_pod(self):
        draw, pods = self.random, self.server["pods"]
        uid = draw.choice(list(pods)) if pods and draw.random() < 0.3 else f"p{next(self.numbers)}"
        node = pods[uid]["spec"]["nodeName"] if uid in pods else draw.choice(NODES)
        containers = [
            {"image": image} for image in draw.choices([*SPELLINGS, "BAD"], k=draw.randint(1, 2))
        ]
        self.put(
            "pods",
            uid,
            {
                "metadata": {"name": "p", "uid": uid},
                "spec": {"nodeName": node, "containers": containers},
            },
        )

    def deliver(self, resource=None):
        resource = resource or self.random.choice(["nodes", "pods"])
        if self.pending[resource]:
            kind, key, value = self.pending[resource].pop(0)
            self.store.feed(resource, json.dumps({"type": kind, "object": value}).encode() + b"\n")
            if resource == "pods" and self.model.pods_at < math.inf:
                self.model.reach(int(value["metadata"]["resourceVersion"]))
            self.model.apply(resource, key, None if kind == "DELETED" else value)

    def relist(self):
        resource = self.random.choice(["nodes", "pods"])
        self.pending[resource].clear()
        self.store.begin_list(resource)
        if resource == "pods" and self.model.pods_at == math.inf:
            self.model.pods_at = 0
        page = {"metadata": {"resourceVersion": str(version := next(self.numbers))}, "items": []}
        self.store.list_page(resource, json.dumps(page).encode())
        for key, value in self.server[resource].items():
            self.store.list_page(
                resource,
                json.dumps(page | {"items": [value]}).encode(),
            )
            self.model.apply(resource, key, value)
        self.store.end_list(resource)
        for key in set(getattr(self.model, resource)) - set(self.server[resource]):
            self.model.apply(resource, key, None)
        if resource == "pods":
            self.model.reach(version)

    def write(self, name=None):
        name = name or self.random.choice(NODES)
        prepared, node = self.store.node_patch(name), self.model.nodes.get(name)
        assert (prepared is not None) == bool(node and render(node["disk"]) != node["seen"])
        if prepared:
            assert name in self.announced
            patch = json.loads(prepared[0])
            assert patch["metadata"] == {"uid": node["uid"], "resourceVersion": node["version"]}
            assert patch["status"]["images"] == render(node["disk"])
            node["sent"].append(patch["status"]["images"])
            stored = self.server["nodes"].get(name)
            if stored and stored["metadata"]["resourceVersion"] == node["version"]:
                self.put("nodes", name, stored | {"status": patch["status"]})

    def check(self):
        self.announced |= set(self.store.take_changed())
        for name in NODES:
            node, listed = self.model.nodes.get(name), self.store.images(name)
            assert (listed and json.loads(listed)) == (node and render(node["disk"]))
            if not node or render(node["disk"]) == node["seen"]:
                self.announced.discard(name)
        counts = self.store.counts()
        assert (counts["nodes"], counts["pods"]) == (len(self.model.nodes), len(self.model.pods))


@pytest.mark.parametrize("seed", range(40))
def test_the_store_agrees_with_the_model(seed):
    run = Run(seed)
    steps = {
        run.change_node: 3,
        run.change_pod: 3,
        run.delete: 3,
        run.deliver: 14,
        run.relist: 1,
        run.write: 5,
    }
    for step in run.random.choices(list(steps), list(steps.values()), k=600):
        step()
        run.check()
    for _ in range(2):
        for resource, pending in run.pending.items():
            while pending:
                run.deliver(resource)
                run.check()
        for name in NODES:
            run.write(name)
    for name, node in run.model.nodes.items():
        assert run.server["nodes"][name]["status"]["images"] == render(node["disk"])
