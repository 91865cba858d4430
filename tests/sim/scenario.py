"""One seeded draw of features, of what a user does to the cluster, and of faults."""

import asyncio
import contextlib
import itertools
import json
import random

from tests.sim.objects import Failure
from tests.sim.server import Fate
from tests.sim.stages import NODE_STAGES, POD_STAGES, SCOPED_POD_STAGES
from tests.sim.world import FAKE, NAMESPACE
from tests.support.port import document

NODES, CPUS, GIGABYTES, STATE = "abcd", 4, 8, "kwokfast.io/state"
ORDERS, PRESSURE = "kwokfast.io/containers", "kwokfast.io/pressure"
SHARED_RANGE = "10.9.0.0/29"
IMAGES = ["r.io/app:1", "r.io/web:2", "r.io/db:3", "r.io/flaky:1"]
PROVISIONED = {"volume.kubernetes.io/storage-provisioner": "volumes.kwokfast.io"}
_CATALOG = {
    "apiVersion": "kwokfast.io/v1alpha1",
    "kind": "ImageCatalog",
    "images": [
        {"names": [name], "layers": [{"digest": "base", "size": "40Mi"}, {"digest": name, "size": "9Mi"}]}
        for name in IMAGES
    ],
    "stores": [{"name": "s3", "connectionBandwidth": "40Mi", "latency": "100ms"}],
}  # fmt: skip
_FAILING = {"names": ["r.io/flaky:1"], "size": "5Mi", "failure": {"for": "20s", "rate": 0.7}}
_LIMITS = {
    "registries": [{"host": "r.io", "latency": "100ms", "bandwidth": "70Mi", "quota": {"pulls": 20, "per": "5s"}}],
    "nodeGroups": [{"nodeSelector": "kubernetes.io/hostname=a", "bandwidth": "20Mi"}],
}  # fmt: skip
_DOWNLOADS = [
    {"names": ["r.io/db:3"], "behaviour": {"download": {"name": "data", "size": "9Mi", "from": "s3", "cache": "node"}}},
    {"names": ["r.io/web:2"], "behaviour": {"download": {"size": "5Mi", "from": "s3"}}},
]  # fmt: skip
GPU, STARTUP_TAINT = "example.com/gpu", "example.com/starting"
_LIVES = [
    {"boot": "1s-6s", "stragglers": {"share": 0.5, "slowdown": "1.1-1.5"}},
    {"setup": [{"podSelector": "replica=yes", "resources": [GPU], "taints": [STARTUP_TAINT]}]},
]
_INLINE_VOLUMES = [
    {"emptyDir": {}},
    {"configMap": {"name": "settings"}},
    {"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    {"hostPath": {"path": "/data"}},
    {"image": {"reference": "r.io/data:1", "pullPolicy": "IfNotPresent"}},
    {"iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2026-01.example", "lun": 0}},
    {"fc": {"wwids": ["3600"]}},
]
_ORDERS = [
    {"exitCode": 3, "times": 2},
    {"oom": True, "times": 1, "runTime": "2s"},
    {"ready": False},
    {"startTime": "4s", "stopTime": "3s"},
    {"stopTime": "1h"},
    {"download": {"size": "30Mi", "from": "s3", "connections": 2}, "startTime": "1s"},
]
_POD_BYTES = {
    "name": "bytes",
    "kind": "gauge",
    "dimension": "pod",
    "labels": [{"name": "pod", "value": "pod.metadata.name"}],
    "value": 'pod.Usage("memory")',
}
_METRIC = document("Metric", path="/metrics/nodes/{nodeName}/own", metrics=[_POD_BYTES])
_EVERY_SECOND = {"periodSeconds": 1, "failureThreshold": 9, "tcpSocket": {"port": 1}}
_PROCESSES = [
    {"readinessProbe": _EVERY_SECOND | {"initialDelaySeconds": 3}, "livenessProbe": _EVERY_SECOND},
    {"startupProbe": _EVERY_SECOND},
    {"lifecycle": {"postStart": {"sleep": {"seconds": 2}}, "preStop": {"exec": {"command": ["false"]}}}},
    {"envFrom": [{"secretRef": {"name": "key"}}]},
    {"lifecycle": {"preStop": {"sleep": {"seconds": 2}}}},
]  # fmt: skip
_FLAGS = {
    "latency": ["--image-pull-latency=200ms"],
    "bandwidth": ["--image-pull-bandwidth=50Mi", "--image-registry-bandwidth=80Mi"],
    "layers": ["--image-connection-bandwidth=30Mi", "--image-unpack-rate=60Mi", "--image-unpacked-ratio=2.9"],
    "disk": ["--image-disk-write-rate=200Mi", "--image-layer-latency=50ms", "--image-download-slots=node"],
    "chunks": ["--image-chunk-size=8Mi", "--image-concurrent-unpacks=2"],
    "lazy": ["--image-lazy-fraction=0.3"],
    "pull rate": ["--registry-qps=0.5", "--registry-burst=2"],
    "parallel pulls": ["--max-parallel-image-pulls=3"],
    "report delay": ["--image-report-delay=1s-4s"],
    "collection": ["--image-gc-period=5s", "--image-maximum-gc-age=4s", "--minimum-image-ttl-duration=1s"],
    "delays": ["--pod-start-delay=0s-2s", "--node-ready-delay=1s"],
    "events": ["--enable-events"],
    "usage": ["--node-port=1"],
    "rate limit": ["--kube-api-qps=50"],
    "no leases": ["--node-lease-duration-seconds=0"],
    "standby": ["--leader-elect"],
    "admission": ["--admit-pods"],
    "few addresses": [f"--cidr={SHARED_RANGE}"],
    "no terminal status": ["--skip-terminal-status"],
    "patches": ["--pod-start-write=patch"],
    "provisioner": ["--provision-volumes"],
    "processes": ["--read-commands", "--simulate-probes", "--simulate-hooks"],
    "waiting": ["--wait-for-config", "--wait-for-devices"],
    "keys": ["--wait-for-config", "--wait-for-config-keys"],
    "sync loop": ["--simulate-sync-loop"],
    "eviction": ["--enable-eviction", "--eviction-pressure-transition-period=20s"],
    "silence": ["--mark-silent-nodes-after=1s", "--node-status-report-frequency=30s"],
    "short back-off": ["--max-container-restart-period=3s"],
}  # fmt: skip
_OTHERS = [
    "failing pulls",
    "static pods",
    "shards",
    "restores",
    "node stages",
    "twins",
    "skewed clocks",
    "odd proxy",
    "peers",
    "quota",
    "jumps",
    "faults",
    "stages on top",
    "downloads",
    "node lives",
]
_TELLING = {"layers", "disk", "pull rate", "quota", "latency", "bandwidth", "report delay", "failing pulls", "delays", "events", "admission", "processes", "waiting", "keys", "sync loop", "eviction", "stages on top", "downloads", "node lives"}  # fmt: skip
_ONLY_BUILT_IN = {
    "silence",
    "admission",
    "provisioner",
    "static pods",
    "usage",
    "few addresses",
    "jumps",
    "processes",
    "waiting",
    "keys",
    "sync loop",
    "eviction",
    "stages on top",
    "downloads",
    "node lives",
}


class Scenario:
    def __init__(self, world, seed):
        self.world, self.objects, self.random = world, world.objects, random.Random(seed)
        self.mode = self.random.choices(["kubelet", "pod stages", "images only"], [8, 1, 1])[0]
        self.features = {each for each in (*_FLAGS, *_OTHERS) if self.random.random() < 0.45}
        if self.random.random() < 0.25:
            # With any of these, no pod is started from a form.
            self.features -= _TELLING
        if self.mode != "kubelet":
            self.features -= _ONLY_BUILT_IN
        if self.mode == "images only":
            self.features -= {"node stages"}
        if {"node stages", "stages on top"} & self.features:
            # A study with Stages skips no time, and these Stages make no pod Ready again.
            self.features -= {"jumps", "silence"}
        if "node stages" in self.features:
            self.features -= {"node lives"}
        if "few addresses" in self.features:
            # A restore brings back pods whose addresses have since gone to others.
            self.features -= {"restores"}
        if self.mode == "images only" or {"no leases", "few addresses"} & self.features:
            # Only leases part two processes, and until they have, both may pick one address.
            self.features -= {"twins"}
        if {"peers", "quota", "bandwidth"} & self.features:
            # Limits that all nodes share are refused under shards.
            self.features -= {"shards"} if self.random.random() < 0.6 else set()
            self.features -= {"peers", "quota", "bandwidth"} if "shards" in self.features else set()
        if seed % 2 and "jumps" not in self.features:
            self.features.add("rounds")
        self._numbers, self._backup = itertools.count(), None

    def __repr__(self):
        return f"{self.mode} with {', '.join(sorted(self.features))}"

    async def begin(self):
        self.world.server.page_size, self.world.in_rounds = 3, "rounds" in self.features
        if "jumps" in self.features:
            self.world.skip_time()
        if "odd proxy" in self.features:
            self.world.server.pipelining = self.random.choice(["ignored", "cut", "refused"])
        self.objects.create(
            "storageclasses", "", {"metadata": {"name": "fake"}, "reclaimPolicy": "Delete"}
        )
        for name in NODES[:3]:
            self._add_node(name)
        for _ in range(4):
            self.add_pod()
        flags, shards = self._flags(), 2 if "shards" in self.features else 1
        for index in range(shards):
            for _ in range(1 + bool({"standby", "twins"} & self.features)):
                skew = self.random.uniform(-60, 60) * ("skewed clocks" in self.features)
                self.world.launch(
                    *flags, f"--shard-count={shards}", f"--shard-index={index}", skew=skew
                )

    async def churn(self, steps):
        server = self.world.server
        server.fate, server.watch_lag = self._fate, lambda _: self.random.expovariate(20)
        actions = {
            self.add_pod: 30, self.delete_pod: 14, self.resize: 8, self.change_image: 3, self.debug: 2,
            self.label: 4, self.fail_pod: 2, self.bind_claims: 6, self.change_node: 6, self.replace_node: 2,
            self.wipe_images: 1, self.edit_manifest: 1, self.restart: 3, self.partition: 1,
            self.expire_watches: 2, self.restore: 2, self.add_replicas: 3, self.jump: 5,
            self.order: 8, self.press: 3, self.supply: 4, self.explain: 4,
        }  # fmt: skip
        for action in self.random.choices(list(actions), list(actions.values()), k=steps):
            # The object that an action picks may be in no state for it.
            with contextlib.suppress(Failure, IndexError):
                if pending := action():
                    await pending
            await asyncio.sleep(self.random.choice([0, 0, 0.002, 0.05, 0.3, 2]))
        server.fate, server.watch_lag = lambda call: None, lambda _: 0.001
        for process in self.world.processes:
            process.access.reachable = True

    def add_pod(self):
        draw, name = self.random, f"pod-{next(self._numbers)}"
        containers = [self._container(f"c{number}") for number in range(draw.choice([1, 1, 2, 3]))]
        metadata, spec = {}, {"containers": containers}
        if draw.random() < 0.3:
            spec["initContainers"] = [
                self._container("init"),
                self._container("side", restartPolicy="Always"),
            ]
        if draw.random() < 0.3:
            metadata["annotations"] = {"kwokfast.io/run-time": draw.choice(["0s", "1s", "8s"])}
            spec["restartPolicy"] = "Never"
        if draw.random() < 0.15:
            metadata["finalizers"] = ["example.com/hold"]
        sources = draw.sample(_INLINE_VOLUMES, draw.choice([0, 0, 1, 2]))
        if with_claim := draw.random() < 0.2:
            sources.append({"persistentVolumeClaim": {"claimName": name}})
        if ephemeral := draw.random() < 0.1:
            sources.append({"ephemeral": {"volumeClaimTemplate": {}}})
        spec["volumes"] = [{"name": f"v{number}"} | each for number, each in enumerate(sources)]
        if draw.random() < 0.15:
            spec["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "gpus"}]
        if draw.random() < 0.2:
            usage = {"kwok.x-k8s.io/usage-memory": draw.choice(["1Gi", "3Gi"])}
            metadata["annotations"] = metadata.get("annotations", {}) | usage
        if draw.random() < 0.15:
            metadata["labels"] = {"scripted": "yes"}
        spec["terminationGracePeriodSeconds"] = 5
        spec |= {"hostNetwork": True} if draw.random() < 0.05 else {}
        self.world.add_pod(name=name, node=draw.choice(NODES), metadata=metadata, **spec)
        asked = PROVISIONED if "provisioner" in self.features else None
        if with_claim:
            self.world.add_claim(name, annotations=asked)
        if ephemeral:
            self.world.add_claim(
                f"{name}-v{len(sources) - 1}", self.world.pod(name)["metadata"]["uid"], asked
            )

    def add_replicas(self):
        for _ in range(self.random.choice([3, 3, 3, 12])):
            name, node = f"pod-{next(self._numbers)}", self.random.choice(NODES)
            metadata = {"labels": {"replica": "yes"}}
            self.world.add_pod(self.random.choice(IMAGES), name=name, node=node, metadata=metadata)

    def delete_pod(self):
        for pod in self.random.choices(self.objects.all("pods"), k=self.random.choice([1, 1, 3])):
            grace, halfway = self.random.choice([0, 30, 30]), self.random.random() < 0.3
            self.world.delete_pod(pod["metadata"]["name"], grace, halfway=halfway)

    def resize(self):
        self._edit_container(
            resources={"requests": {"cpu": self.random.choice(["100m", "2", "3", "9"])}}
        )

    def change_image(self):
        self._edit_container(image=self.random.choice(IMAGES))

    def debug(self):
        debugger = {"name": "debug", "image": "r.io/web:2"}
        self.world.patch_pod(
            self._any_pod()["metadata"]["name"], {"spec": {"ephemeralContainers": [debugger]}}
        )

    def label(self):
        patch = {"metadata": {"labels": {"touched": str(next(self._numbers))}}}
        self.world.patch_pod(self._any_pod()["metadata"]["name"], patch)

    def fail_pod(self):
        self.world.patch_pod(
            self._any_pod()["metadata"]["name"], {"status": {"phase": "Failed", "reason": "Chaos"}}
        )

    def bind_claims(self):
        """Do the volume controller's work."""
        for claim in self.objects.all("persistentvolumeclaims"):
            name, made = claim["metadata"]["name"], f"pvc-{claim['metadata']['uid']}"
            if "volumeName" in claim["spec"]:
                continue
            if "provisioner" not in self.features:
                self.world.bind_claim(name)
            elif ("", made) in self.objects.stored["persistentvolumes"]:
                self.world.bind_claim(name, made)

    def supply(self):
        """Make all that pods wait for, and reserve the devices for every pod."""
        users = [{"uid": pod["metadata"]["uid"]} for pod in self.objects.all("pods")]
        for resource, name in (
            ("configmaps", "settings"),
            ("secrets", "key"),
            ("resourceclaims", "gpus"),
        ):
            with contextlib.suppress(Failure):
                self.objects.create(resource, NAMESPACE, {"metadata": {"name": name}})
        self.objects.patch(
            "resourceclaims", (NAMESPACE, "gpus"), {"status": {"reservedFor": users}}
        )

    def order(self):
        if "faults" in self.features:
            pod, draw = self._any_pod(), self.random
            name = draw.choice(pod["spec"].get("initContainers", []) + pod["spec"]["containers"])[
                "name"
            ]
            text = draw.choice([None, *[json.dumps({name: draw.choice(_ORDERS)})] * 5])
            self.world.patch_pod(
                pod["metadata"]["name"], {"metadata": {"annotations": {ORDERS: text}}}
            )

    def explain(self):
        question = {"metadata": {"annotations": {"kwokfast.io/explain": "?"}}}
        self.world.patch_pod(self._any_pod()["metadata"]["name"], question)

    def press(self):
        if "faults" in self.features:
            kinds = self.random.choice([None, None, "disk", "memory, pid"])
            self.world.annotate({PRESSURE: kinds}, self.random.choice(NODES))

    def change_node(self):
        changes = [
            {STATE: "down"},
            {STATE: "shutdown"},
            dict.fromkeys(FAKE),
            *[{STATE: None} | FAKE] * 3,
        ]
        self.world.annotate(self.random.choice(changes), self.random.choice(NODES))

    def replace_node(self):
        name = self.random.choice(NODES)
        with contextlib.suppress(Failure):
            self.objects.delete("nodes", ("", name))
            self.objects.delete("leases", ("kube-node-lease", name))
        if self.random.random() < 0.8:
            self._add_node(name)

    def wipe_images(self):
        self.objects.patch("nodes", ("", self.random.choice(NODES)), {"status": {"images": None}})

    def edit_manifest(self):
        self.static_image = self.random.choice(IMAGES)
        spec = {
            "containers": [{"name": "c", "image": self.static_image}],
            "volumes": [{"name": "v", "emptyDir": {}}],
        }
        manifest = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "static", "namespace": NAMESPACE},
            "spec": spec,
        }
        self.world.write("manifests/static.yaml", manifest)

    async def restart(self):
        process = self.random.choice(self.world.processes)
        await self.world.stop(process, kill=self.random.random() < 0.5)
        await asyncio.sleep(self.random.uniform(0.5, 3))
        self.world.launch(*process.flags, skew=process.skew)

    def jump(self):
        for _ in range(self.random.choice([1, 5]) if self.world.skipping else 0):
            self.world.skipping.jump(self.world.skipping.now() + 600)

    def partition(self):
        access = self.random.choice(self.world.processes).access
        access.disconnect()
        asyncio.get_running_loop().call_later(
            self.random.uniform(1, 25), setattr, access, "reachable", True
        )

    def expire_watches(self):
        self.world.server.cut_connections()
        self.label()
        self.objects.compact()

    def restore(self):
        if self._backup and "restores" in self.features:
            self.world.server.restore(self._backup, bump=True)
        self._backup = None if self._backup else self.objects.backup()

    def _flags(self):
        flags = [flag for name in sorted(self.features) for flag in _FLAGS.get(name, ())]
        failing = [_FAILING] if "failing pulls" in self.features else []
        downloads = _DOWNLOADS if "downloads" in self.features else []
        documents = [_CATALOG | {"images": _CATALOG["images"] + failing + downloads}]
        if "quota" in self.features:
            documents[0] |= _LIMITS
        if "node lives" in self.features:
            documents[0]["nodeGroups"] = documents[0].get("nodeGroups", []) + _LIVES
        if "peers" in self.features:
            flags.append(f"--image-peers={self.random.choice(['layers', 'swarm'])}")
        documents += POD_STAGES if self.mode == "pod stages" else []
        if "stages on top" in self.features:
            documents += SCOPED_POD_STAGES
            flags.append("--stage-scope=selected")
        documents += NODE_STAGES if "node stages" in self.features else []
        documents += [_METRIC] if "usage" in self.features else []
        flags.append(f"--config={self.world.write('config.yaml', *documents)}")
        if "static pods" in self.features:
            self.edit_manifest()
            flags += [
                f"--pod-manifest-path={self.world.folder / 'manifests'}",
                "--file-check-frequency=5s",
            ]
        return flags + (["--images-only"] if self.mode == "images only" else [])

    def _add_node(self, name):
        own = [f"10.0.{NODES.index(name)}.0/29", f"fd00:{name}::/126"][: 1 + (name == "b")]
        spec = {"podCIDRs": own} if "few addresses" in self.features and name in "ab" else {}
        self.world.add_node(
            name, spec=spec, capacity={"cpu": str(CPUS), "memory": f"{GIGABYTES}Gi", GPU: "2"}
        )

    def _container(self, name, **more):
        draw = self.random
        resources = {"requests": {"cpu": draw.choices(["100m", "1", "9"], [12, 3, 0.3])[0]}}
        policy = draw.choice(["IfNotPresent", "IfNotPresent", "Always"])
        return (
            {
                "name": name,
                "image": draw.choice(IMAGES),
                "imagePullPolicy": policy,
                "resources": resources,
            }
            | self._process(name)
            | more
        )

    def _process(self, name):
        if name == "init":
            return {"command": ["sh", "-c", "echo hello && sleep 1"]}
        return self.random.choice([{}] * 5 + _PROCESSES)

    def _any_pod(self):
        return self.random.choice(
            [pod for pod in self.objects.all("pods") if pod["metadata"]["name"].startswith("pod-")]
        )

    def _edit_container(self, **fields):
        pod = self._any_pod()
        first, *others = pod["spec"]["containers"]
        self.world.patch_pod(
            pod["metadata"]["name"], {"spec": {"containers": [first | fields, *others]}}
        )

    def _fate(self, call):
        """Unequal delays reorder replies, and let a write's event overtake its reply."""
        fate = Fate(min(self.random.expovariate(40), 0.3), self.random.expovariate(15))
        if call.method == "DELETE" and self.random.random() < 0.3:
            fate.cut = "halfway"
        elif self.random.random() < 0.12:
            fault = self.random.choice(
                [403, 429, 429, 500, 503, "before", "after", "after", "slow"]
            )
            if fault == "slow":
                fate.to_client = self.random.choice([3, 40])
            elif isinstance(fault, str):
                fate.cut = fault
            else:
                fate.status, fate.retry_after = fault, self.random.choice([0, 1])
        return fate
