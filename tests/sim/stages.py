"""The few Stages that make a kubelet."""

from tests.support.stages import stage

_READY_POD = """
phase: Running
podIP: {{ PodIPWith .spec.nodeName false .metadata.uid .metadata.name .metadata.namespace }}
"""
_READY_NODE = "conditions: [{type: Ready, status: 'True'}]"
_DELETING = ".metadata.deletionTimestamp"

POD_STAGES = [
    stage(
        "ready",
        when=[(".status.phase", "In", "Pending"), (_DELETING, "DoesNotExist")],
        delay={"durationMilliseconds": 300},
        next={"statusTemplate": _READY_POD},
    ),
    stage("delete", when=[(_DELETING, "Exists")], next={"delete": True}),
]
# It fails labelled pods that the built-in kubelet has started, and leaves their deletion to that.
SCOPED_POD_STAGES = [
    stage(
        "fail",
        when=[('.metadata.labels["scripted"]', "Exists"), (".status.phase", "In", "Running"), (_DELETING, "DoesNotExist")],
        delay={"durationMilliseconds": 300},
        next={"statusTemplate": "phase: Failed\nreason: Scripted"},
    )
]  # fmt: skip
NODE_STAGES = [
    stage(
        "node-ready",
        "Node",
        when=[('.status.conditions.[] | select(.type == "Ready") | .status', "NotIn", "True")],
        next={"statusTemplate": _READY_NODE},
        immediateNextStage=True,
    )
]
