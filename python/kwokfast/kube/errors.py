"""The one error of a failed request. Any other exception is a fault of our own."""

import contextlib
from collections.abc import Sequence
from email.utils import parsedate_to_datetime
from typing import Self

from kwokfast._core import reply_status
from kwokfast.clock import WALL
from kwokfast.kube.http import Response
from kwokfast.logs import warn_sparingly

_MAX_RETRY_AFTER = 3600.0


class ApiError(Exception):
    """A request to the API server failed. `status` is the HTTP code, or 0 if no answer came.

    `message`, `reason` and `causes` are those of the server's Status, and a cause is its reason
    and its field. `problem` and `remedy` are our own words, for failures that a user can mend.
    """

    def __init__(
        self,
        status: int,
        message: str,
        *,
        reason: str = "",
        causes: Sequence[tuple[str, str]] = (),
        retry_after: float = 0.0,
        problem: str = "",
        remedy: str = "",
    ) -> None:
        super().__init__(status, message)
        self.status, self.message, self.reason, self.causes = status, message, reason, causes
        self.retry_after, self.problem, self.remedy = retry_after, problem, remedy

    @classmethod
    def from_response(cls, response: Response) -> Self:
        message, reason, causes = reply_status(response.body)
        return cls(
            response.status,
            (message or response.body.decode(errors="replace").strip())[:500],
            reason=reason,
            causes=causes,
            retry_after=retry_after_seconds(response.retry_after.decode("latin-1")),
        )

    def __str__(self) -> str:
        if self.problem:
            return f"{self.problem}: {self._cause}; {self.remedy}"
        return f"the API server answered {self.status}: {self.message}"

    def report(self, doing: str) -> None:
        """Warn that the request will be sent again."""
        problem = self.problem or "the API server refuses"
        remedy = {"remedy": self.remedy} if self.remedy else {}
        subject = (doing, problem, self.status)
        warn_sparingly(subject, f"{problem}; retrying", doing=doing, cause=self._cause, **remedy)

    @property
    def is_retryable(self) -> bool:
        """Whether the same request may work later, as when a role or a token is renewed."""
        if self.status >= 500:
            return not self._says("request is too large", "larger than")
        return self.status in (0, 401, 403, 429) and not self.is_in_ending_namespace

    @property
    def may_have_landed(self) -> bool:
        """Whether the server may have done the write all the same."""
        return self.status == 0 or self.status >= 500

    @property
    def is_in_ending_namespace(self) -> bool:
        """Whether nothing can be created there, whatever the user's permissions."""
        return any(reason == "NamespaceTerminating" for reason, _ in self.causes)

    @property
    def is_outdated(self) -> bool:
        """Whether the object has changed, gone or been replaced. Its next event will say which."""
        has_other_uid = any(field == "metadata.uid" for _, field in self.causes)
        return self.status in (404, 409) or (self.status == 422 and has_other_uid)

    @property
    def is_expired(self) -> bool:
        """Whether a list or a watch cannot go on from the resourceVersion that it gave."""
        is_ahead = any(reason == "ResourceVersionTooLarge" for reason, _ in self.causes)
        return self.status == 410 or is_ahead

    # The server has no reason or cause for these three, so only its words tell.

    @property
    def is_unknown_route(self) -> bool:
        return self.status == 404 and self._says("could not find the requested resource")

    @property
    def forbids_owner_change(self) -> bool:
        return self.status == 403 and self._says("ownerRef")

    @property
    def is_unfit_for_apply(self) -> bool:
        return self._says("typed patch object")

    @property
    def _cause(self) -> str:
        return f"{self.status} {self.message}" if self.status else self.message

    def _says(self, *phrases: str) -> bool:
        return any(phrase in self.message for phrase in phrases)


def retry_after_seconds(retry_after: str) -> float:
    with contextlib.suppress(ValueError):
        return min(max(0.0, float(retry_after)), _MAX_RETRY_AFTER)
    with contextlib.suppress(ValueError, OverflowError):
        wait = parsedate_to_datetime(retry_after).timestamp() - WALL.now()
        return min(max(0.0, wait), _MAX_RETRY_AFTER)
    return 0.0
