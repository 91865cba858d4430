"""How long a study takes whose pods arrive one by one, beside one whose pods come at once."""

import time

import kwokfast
from benches.measure import Figures, check

_PULL_SECONDS, _GAP_SECONDS = 2, 7


def arrivals(pods: int, *, at_once: bool, rates: str) -> Figures:
    """The time includes the cluster's start and the writing of the page."""
    workload = {"name": "w", "pods": pods, "image": "registry.example/app:v1"}
    study = {
        "apiVersion": "kwokfast.io/v1alpha1",
        "kind": "Study",
        "nodes": [{"count": 100, "maxPods": 250}],
        "settings": {"image-pull-latency": f"{_PULL_SECONDS}s"},
        "controlPlane": {"rates": rates},
        "workloads": [workload | ({} if at_once else {"rate": f"{3600 // _GAP_SECONDS}/h"})],
        "repeats": 1,
        "allowedLag": "1m",
    }
    began = time.monotonic()
    results = kwokfast.run_study(study)
    took, figures = time.monotonic() - began, results["variants"]["baseline"]["w"]
    check(results["valid"], f"the run was invalid: {results['runs'][0]['invalid']}")
    check((figures["pods"]["mean"], figures["neverReady"]["mean"]) == (pods, 0), "pods were lost")
    return {"wall time, s": took, "mean wait, ms": 1000 * figures["meanWait"]["mean"]}
