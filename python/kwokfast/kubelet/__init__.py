"""The fake kubelet. The tools round it import only what is named here."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kwokfast.kubelet.controller.kubelet import Kubelet as Kubelet
    from kwokfast.kubelet.controller.main import run_until_stopped as run_until_stopped
    from kwokfast.kubelet.images.ended_pull import EndedPull as EndedPull
    from kwokfast.kubelet.rules.node.status import registered as registered
    from kwokfast.kubelet.rules.pod.dns import Resolver as Resolver
    from kwokfast.kubelet.rules.pod.dns import parse_resolver as parse_resolver
    from kwokfast.kubelet.rules.pod.dns import pod_resolver as pod_resolver
    from kwokfast.kubelet.rules.spec.admission import Demand as Demand
    from kwokfast.kubelet.rules.spec.admission import Offer as Offer
    from kwokfast.kubelet.rules.spec.admission import demand_of as demand_of
    from kwokfast.kubelet.rules.spec.admission import offer_of as offer_of
    from kwokfast.kubelet.rules.spec.admission import rejection as rejection
    from kwokfast.kubelet.stages.preview import StagePreview as StagePreview

# Loaded on first use, so that a command which needs one rule does not pay for all parts.
_HOMES = {
    "Kubelet": "controller.kubelet",
    "run_until_stopped": "controller.main",
    "EndedPull": "images.ended_pull",
    "StagePreview": "stages.preview",
    "registered": "rules.node.status",
    "Resolver": "rules.pod.dns",
    "parse_resolver": "rules.pod.dns",
    "pod_resolver": "rules.pod.dns",
    **dict.fromkeys(
        ("Demand", "Offer", "demand_of", "offer_of", "rejection"), "rules.spec.admission"
    ),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kwokfast.kubelet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
