"""Puts into words why a pod was never Ready."""

import re

from kwokfast.study.reasons import Reason, WaitCause

_WORDS = {
    WaitCause.AFTER_THE_TIMEOUT: "It was due after the timeout",
    WaitCause.OVER_QUOTA: "It was never created, as a quota had no room",
    WaitCause.REFUSED: "It was never created, as the API server refused it",
    WaitCause.SUSPENDED: "It was never created, as its Job was suspended",
    WaitCause.OWNER_BEHIND: "It was never created, as its {} had not come to it",
    WaitCause.OWNER_MADE_NONE: "It was never created, as its owner made no pod",
    WaitCause.NO_SCHEDULER: "No scheduler took it",
    WaitCause.GATED: "It waited at a scheduling gate",
    WaitCause.UNSCHEDULABLE: "No node had room for it",
    WaitCause.GROUP_AT_MAX: "The group {} is at its max",
    WaitCause.CLAIM_UNBOUND: "A claim of its volumes cannot be bound",
    WaitCause.NO_GROUP_FITS: "No new node of any group would take it",
    WaitCause.EXPENDABLE: "Its priority is below -10, so no node is bought for it",
    WaitCause.NODE_BOOTING: "Its node was still booting",
    WaitCause.NODE_SETTING_UP: "Its node still waited for a set-up pod",
    WaitCause.NOT_TAKEN_ON: "Its node never took it on",
    WaitCause.NO_SANDBOX: "It waited for its volumes or an address",
    WaitCause.PULLING: "It was still waiting for a pull",
    WaitCause.PULL_FAILED: "A pull failed",
    WaitCause.CREATING: "Its containers were still being created",
    WaitCause.CONTAINER_WAITING: "A container could not run",
    WaitCause.NOT_READY: "It ran, but was not Ready",
    WaitCause.GANG_NOT_WHOLE: "Its gang was never whole",
    WaitCause.FAILED: "It failed",
    WaitCause.DELETED: "It was deleted before it was Ready",
}
_VERDICT = re.compile(r"(\d+/\d+ nodes are available): (.*)")
# The scheduler's own words for why nodes do not fit. Anything else may name a resource or a taint.
_MISFIT = re.compile(
    r"(\d+) (Insufficient (?:cpu|memory|ephemeral-storage|nvidia\.com/gpu)(?=[,.](?: |$)|$)"
    r"|Too many pods"
    r"|node\(s\) (?:had untolerated taint|were unschedulable|had volume node affinity conflict"
    r"|didn't (?:match|satisfy|have) (?:Pod's node affinity/selector|free ports"
    r"|(?:existing pods|pod) (?:anti-affinity rules|affinity rules|topology spread constraints))))?"
)


def in_full(reason: Reason) -> str:
    return _joined(reason, reason.detail)


def without_names(reason: Reason) -> str:
    """Return words that can hold nothing from a manifest, for a file that is sent on."""
    is_verdict = reason.cause in (WaitCause.UNSCHEDULABLE, WaitCause.NO_GROUP_FITS)
    if not (is_verdict and (verdict := _VERDICT.fullmatch(" ".join(reason.detail.split())))):
        return _joined(reason, "")
    clauses = filter(None, map(_MISFIT.match, verdict[2].split(", ")))
    said = [f"{clause[1]} {clause[2] or 'did not fit for another reason'}" for clause in clauses]
    return _joined(reason, ": ".join(filter(None, [verdict[1], ", ".join(said)])))


def _joined(reason: Reason, detail: str) -> str:
    words = _WORDS[reason.cause].format(reason.subject)
    return f"{words}: {detail.rstrip('.')}" if detail else words
