"""Plays the cases on the in-memory server and its paused clock."""

import asyncio
import json

from tests.real import cases
from tests.real.trace import Recorder
from tests.sim.loop import now, until
from tests.support.world import FAKE

NODE = "fake"


async def replay(world, recorded, *flags):
    """Return what the fake node does with the pods of a recorded run."""
    objects, recorder = world.objects, Recorder(NODE)
    (manifests := world.folder / "manifests").mkdir()
    catalog = world.write("catalog", recorded["catalog"])
    world.add_node(NODE, FAKE, **recorded["room"])
    await world.start(
        *cases.FLAGS, *flags, f"--image-catalog={catalog}", f"--pod-manifest-path={manifests}"
    )
    first = world.add_pod(cases.APP, node=NODE)
    await until(lambda: world.phase(first) == "Running")

    def listen(resource, kind, changed):
        if resource == "pods":
            # A real server gives a mirror pod its class.
            status = {"qosClass": "BestEffort"} | changed["status"]
            recorder.on_pod(kind, changed | {"status": status}, now())
        elif resource == "events":
            recorder.on_event(kind, changed, now())

    objects.listeners.append(listen)
    began = now()
    for at, name, verb, body in cases.schedule(recorded["pods"]):
        await asyncio.sleep(began + at - now())
        key, manifest = (NODE, name), manifests / f"{name}.json"
        if verb == "create" and body["kind"] != "Pod":
            objects.create(f"{body['kind'].lower()}s", NODE, body)
        elif verb == "create":
            recorder.begin(name, now())
            objects.create(
                "pods", NODE, body | {"spec": body["spec"] | {"nodeName": NODE}}, body["status"]
            )
        elif verb == "write":
            recorder.begin(name, now())
            manifest.write_text(
                json.dumps(cases.pod_of(name) | {"metadata": {"name": name, "namespace": NODE}})
            )
        elif verb == "remove":
            manifest.unlink()
        elif verb == "delete":
            pod = objects.get("pods", key)
            has_ended = pod["status"]["phase"] in ("Succeeded", "Failed")
            grace = pod["spec"]["terminationGracePeriodSeconds"] if body is None else body
            objects.delete("pods", key, 0 if has_ended else grace)
        else:
            part = {"status": "status", "ephemeralcontainers": "spec"}.get(verb)
            objects.patch("pods", key, {part: body} if part else body)
    await until(recorder.is_over)
    return {"traces": recorder.traces}
