"""Keeps a new node's not-ready taint on until its kubelet has reported it.

The API server taints every new node, and the node controller lifts that unless the node says that
it is not Ready. A real kubelet creates its node with that condition. One that somebody else creates
without it, or as a copy of a Ready one, would take pods before kwokfast's first write.
"""

import asyncio

from kwokfast.kube.client import Client
from kwokfast.kube.commands import ensure
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object

_NAME = "kwokfast-boot"
_KINDS = ("validatingadmissionpolicies", "validatingadmissionpolicybindings")
_MESSAGE = "this node keeps its not-ready taint until kwokfast has reported it"
_IS_TAINTED = (
    "has({0}.spec.taints) && {0}.spec.taints.exists(it, "
    "it.key == 'node.kubernetes.io/not-ready' && it.effect == 'NoSchedule')"
)
_HAS_REPORTED = (
    "has(object.status.conditions) && object.status.conditions.exists(it, "
    "it.type == 'Ready' && has(it.lastHeartbeatTime) && it.lastHeartbeatTime != null && "
    "timestamp(it.lastHeartbeatTime) >= timestamp(object.metadata.creationTimestamp))"
)
# The server takes a moment to enforce a policy, which a dry run of this node's creation shows.
_PROBE = {"metadata": {"name": f"{_NAME}-probe"}}
_POLICY: Object = {
    "failurePolicy": "Ignore",
    "matchConstraints": {
        "resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"]} | more
            for more in (
                {"operations": ["UPDATE"]},
                {"operations": ["CREATE"], "resourceNames": [_PROBE["metadata"]["name"]]},
            )
        ]
    },
    "validations": [
        {
            "expression": f"oldObject != null && (!({_IS_TAINTED.format('oldObject')}) || "
            f"({_IS_TAINTED.format('object')}) || ({_HAS_REPORTED}))",
            "message": _MESSAGE,
        }
    ],
}
_BINDING: Object = {"policyName": _NAME, "validationActions": ["Deny"]}
_ENFORCED_SECONDS = 60.0


def server_flags(minor: int) -> list[str]:
    """Return what the API server needs for it, as Kubernetes 1.29 has policies off."""
    gate = "--feature-gates=ValidatingAdmissionPolicy=true"
    return (
        [gate, "--runtime-config=admissionregistration.k8s.io/v1beta1=true"] if minor < 30 else []
    )


async def set_boot_guard(client: Client, minor: int, *, is_on: bool) -> None:
    base = f"/apis/admissionregistration.k8s.io/{'v1beta1' if minor < 30 else 'v1'}"
    for kind, spec in zip(_KINDS, (_POLICY, _BINDING), strict=True):
        if is_on:
            await ensure(client, f"{base}/{kind}", {"metadata": {"name": _NAME}, "spec": spec})
        elif minor >= 30:
            await client.call(
                "DELETE", f"{base}/{kind}?fieldSelector=metadata.name%3D{_NAME}", kind
            )
    async with asyncio.timeout(_ENFORCED_SECONDS):
        while is_on and not await _is_enforced(client):
            await asyncio.sleep(0.05)


async def _is_enforced(client: Client) -> bool:
    try:
        await client.call("POST", "/api/v1/nodes?dryRun=All", "nodes", _PROBE)
    except ApiError as error:
        if _MESSAGE not in error.message:
            raise
        return True
    return False
