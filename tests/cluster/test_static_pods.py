import pytest

from tests.support.waiting import eventually
from tests.support.world import kill, logged


def manifest(world, image="r.io/agent:1", name="agent", **spec):
    spec = {"containers": [{"name": "c", "image": image}]} | spec
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": world.id},
        "spec": spec,
    }


def start(world):
    return world.start(
        f"--pod-manifest-path={world.folder / 'manifests'}", "--file-check-frequency=50ms"
    )


def mirror(world, node="a", name="agent"):
    return world.await_phase(f"{name}-{world.name(node)}")


def test_mirrors_follow_their_manifests(world):
    file = world.write("manifests/agent.json", manifest(world))
    world.write("manifests/.agent.json.swp", "ignored")
    node = world.add_node()
    foreign = world.add_pod(metadata={"annotations": {"kubernetes.io/config.mirror": "theirs"}})
    start(world)
    metadata = mirror(world)["metadata"]
    assert metadata["ownerReferences"][0]["uid"] == node["metadata"]["uid"]
    assert (
        metadata["annotations"]["kubernetes.io/config.mirror"]
        == metadata["annotations"]["kubernetes.io/config.hash"]
    )
    world.add_node("later")
    mirror(world, "later")

    world.api.delete(f"{world.pods}/{metadata['name']}")
    eventually(lambda: mirror(world)["metadata"]["uid"] != metadata["uid"])
    world.write("manifests/agent.json", manifest(world, "r.io/agent:2"))
    world.await_tags("r.io/agent:1", "r.io/agent:2", "r.io/app:1")
    assert mirror(world)["spec"]["containers"][0]["image"] == "r.io/agent:2"
    file.unlink()
    eventually(
        lambda: [pod["metadata"]["name"] for pod in world.api.items(world.pods)] == [foreign]
    )


@pytest.mark.parametrize("fault", ["empty", "cut", "refers to a secret", "refused by the server"])
def test_a_broken_manifest_is_reported_and_deletes_nothing_even_after_a_restart(world, fault):
    file = world.write("manifests/agent.json", manifest(world))
    world.add_node()
    controller = start(world)
    uid = mirror(world)["metadata"]["uid"]
    broken = {
        "empty": "",
        "cut": file.read_text()[:-20],
        "refers to a secret": manifest(
            world, volumes=[{"name": "v", "secret": {"secretName": "s"}}]
        ),
        "refused by the server": manifest(world, restartPolicy="Sometimes"),
    }
    world.write("manifests/agent.json", broken[fault])
    for name in ("before", "after"):
        eventually(
            lambda controller=controller: (
                "agent.json" in str(logged(controller, "manifest") + logged(controller, "refused"))
            )
        )
        world.write(f"manifests/{name}.json", manifest(world, name=name))
        mirror(world, name=name)
        assert mirror(world)["metadata"]["uid"] == uid
        if name == "before":
            kill(controller)
            controller = start(world)
    assert [write for write in world.proxy.writes() if write.method == "DELETE"] == []
