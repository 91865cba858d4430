"""Why a pod was never Ready. `answer.reason_words` puts that into words."""

import enum

from msgspec import Struct


class WaitCause(enum.StrEnum):
    # It was never created.
    AFTER_THE_TIMEOUT = "afterTheTimeout"
    OVER_QUOTA = "overQuota"
    REFUSED = "refused"
    SUSPENDED = "suspended"
    OWNER_BEHIND = "ownerBehind"
    OWNER_MADE_NONE = "ownerMadeNone"
    # It got no node.
    NO_SCHEDULER = "noScheduler"
    GATED = "gated"
    UNSCHEDULABLE = "unschedulable"
    GROUP_AT_MAX = "groupAtMax"
    CLAIM_UNBOUND = "claimUnbound"
    NO_GROUP_FITS = "noGroupFits"
    EXPENDABLE = "expendable"
    NODE_BOOTING = "nodeBooting"
    NODE_SETTING_UP = "nodeSettingUp"
    # It did not get going there.
    NOT_TAKEN_ON = "notTakenOn"
    NO_SANDBOX = "noSandbox"
    PULLING = "pulling"
    PULL_FAILED = "pullFailed"
    CREATING = "creating"
    CONTAINER_WAITING = "containerWaiting"
    NOT_READY = "notReady"
    GANG_NOT_WHOLE = "gangNotWhole"
    FAILED = "failed"
    DELETED = "deleted"


class Reason(Struct, frozen=True, array_like=True):
    cause: WaitCause
    detail: str = ""  # the cluster's own words, which may name anything
    subject: str = ""  # a name from the study's own file, or one of Kubernetes' own kinds
