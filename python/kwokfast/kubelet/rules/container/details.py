"""The fields of a container's status that only repeat its spec."""

from kwokfast.kube.objects.types import Object


def mounts_shown(container: Object) -> list[Object]:
    shown = []
    for mount in container.get("volumeMounts", ()):
        shown.append({"name": mount["name"], "mountPath": mount["mountPath"]})
        if mount.get("readOnly"):
            is_recursive = mount.get("recursiveReadOnly") in ("Enabled", "IfPossible")
            shown[-1] |= {
                "readOnly": True,
                "recursiveReadOnly": "Enabled" if is_recursive else "Disabled",
            }
    return shown


def user_of(pod_spec: Object, container: Object) -> Object:
    """The image is taken to name no user of its own."""
    of_pod = pod_spec.get("securityContext") or {}
    chosen = of_pod | (container.get("securityContext") or {})
    user, group = chosen.get("runAsUser") or 0, chosen.get("runAsGroup") or 0
    others = [of_pod.get("fsGroup"), *(of_pod.get("supplementalGroups") or ())]
    groups = [group, *sorted({it for it in others if it is not None} - {group})]
    return {"linux": {"uid": user, "gid": group, "supplementalGroups": groups}}
