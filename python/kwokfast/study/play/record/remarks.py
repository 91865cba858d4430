"""What a reader of the answer must know of how one run went. Names come after a first line."""

from collections import defaultdict
from collections.abc import Iterator

from kwokfast.config.units import format_span
from kwokfast.study.play.record.ledger import Ledger
from kwokfast.study.play.record.owners import JobFailure

_JOB_FAILURES = {
    "DeadlineExceeded": "at their activeDeadlineSeconds",
    "BackoffLimitExceeded": "at their backoffLimit",
}
_MOST_NAMES = 3


def failed_jobs(ledger: Ledger, variant: str) -> Iterator[str]:
    by_cause = defaultdict[str, list[JobFailure]](list)
    for failure in ledger.owners.failures.values():
        by_cause[_JOB_FAILURES.get(failure.reason, "by a policy of theirs")].append(failure)
    for cause, failures in by_cause.items():
        first = rounded_span(failures[0].at - ledger.submissions.start)
        names = ", ".join(failure.name for failure in failures[:_MOST_NAMES])
        yield f"Jobs that failed {cause} in {variant}: {len(failures):,}, from {first} on.\n{names}"


def rounded_span(seconds: float) -> str:
    """Runs that differ by a step then mostly have the same remark."""
    return format_span(round(seconds / 60) * 60 if seconds >= 600 else round(seconds))
