"""Claims and volumesInUse, with the test in the place of the volume controller."""

from tests.support.waiting import eventually

VOLUMES, DRIVERS = "/api/v1/persistentvolumes", "/apis/storage.k8s.io/v1/csidrivers"
SIZE = {"accessModes": ["ReadWriteMany"]}


def add_claim(world, name, **metadata):
    claims = f"/api/v1/namespaces/{world.id}/persistentvolumeclaims"
    spec = SIZE | {"resources": {"requests": {"storage": "1Gi"}}}
    world.api.create(claims, {"metadata": {"name": name} | metadata, "spec": spec})


def bind(world, claim, **source):
    name, path = world.name(claim), f"/api/v1/namespaces/{world.id}/persistentvolumeclaims/{claim}"
    source = source or {"csi": {"driver": world.id, "volumeHandle": claim}}
    spec = SIZE | {"capacity": {"storage": "1Gi"}} | source
    world.api.create(VOLUMES, {"metadata": {"name": name}, "spec": spec})
    world.cleanup.callback(world.api.merge, f"{VOLUMES}/{name}", {"metadata": {"finalizers": None}})
    world.cleanup.callback(world.api.delete, f"{VOLUMES}/{name}")
    world.api.merge(path, {"spec": {"volumeName": name}})
    world.api.merge(f"{path}/status", {"status": {"phase": "Bound"}})


def using(*claims):
    return [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]


def await_in_use(world, *handles):
    wanted = [f"kubernetes.io/csi/{world.id}^{handle}" for handle in handles]
    eventually(lambda: world.node()["status"].get("volumesInUse", []) == wanted)


def test_a_pod_waits_for_all_of_its_claims_and_nothing_is_watched_before(world):
    world.add_node()
    world.start()
    world.await_phase(world.add_pod(volumes=[{"name": "scratch", "emptyDir": {}}]))
    assert not [call for call in world.proxy.calls if "persistentvolume" in call.path]
    add_claim(world, "early")
    pod = world.add_pod(volumes=using("early", "late"))
    (event,) = eventually(lambda: world.events("FailedMount"))
    assert "unmounted volumes=[early late]" in event["message"] and "not bound" in event["message"]
    bind(world, "early")
    await_in_use(world, "early")
    status = world.pod(pod)["status"]
    assert status["containerStatuses"][0]["state"] == {"waiting": {"reason": "ContainerCreating"}}
    assert "podIP" not in status
    add_claim(world, "late")
    bind(world, "late", nfs={"server": "127.0.0.1", "path": "/"})
    world.await_phase(pod)
    await_in_use(world, "early")


def test_an_ephemeral_volume_needs_the_pods_own_claim(world):
    world.add_node()
    world.start()
    template = {"spec": SIZE | {"resources": {"requests": {"storage": "1Gi"}}}}
    volumes = [{"name": "v", "ephemeral": {"volumeClaimTemplate": template}}]
    for name in ("owner", "stranger"):
        world.add_pod(name=name, volumes=volumes)
    uid = world.pod("owner")["metadata"]["uid"]
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": "owner", "uid": uid, "controller": True}]
    for name in ("stranger-v", "owner-v"):
        add_claim(world, name, ownerReferences=owners)
        bind(world, name)
    world.await_phase("owner")
    await_in_use(world, "owner-v")
    assert world.pod("stranger")["status"]["phase"] == "Pending"
    world.api.delete(f"{world.pods}/stranger")
    eventually(lambda: world.pod("stranger") is None)


def test_a_volume_is_in_use_until_its_last_pod_ends_across_restarts(world):
    world.add_node()
    for claim in ("shared", "own"):
        add_claim(world, claim)
        bind(world, claim)
    first = world.add_pod(volumes=using("shared", "own"))
    last = world.add_pod(volumes=using("shared"), restartPolicy="Never")
    controller = world.start()
    await_in_use(world, "own", "shared")
    world.await_phase(first), world.await_phase(last)
    assert len(world.proxy.writes(f"{first}/status")) == 1
    controller.__exit__()

    world.remove_pod(first)
    before = len(world.proxy.writes(f"nodes/{world.name('a')}/"))
    world.start()
    await_in_use(world, "shared")
    eventually(lambda: len(world.proxy.writes(f"nodes/{world.name('a')}/")) == before + 1)
    world.api.create(DRIVERS, {"metadata": {"name": world.id}, "spec": {"attachRequired": False}})
    await_in_use(world)
    world.api.delete(f"{DRIVERS}/{world.id}")
    await_in_use(world, "shared")
    world.api.merge(
        f"{world.pods}/{last}", {"metadata": {"annotations": {"kwokfast.io/run-time": "0s"}}}
    )
    await_in_use(world)
