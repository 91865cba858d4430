"""What can go wrong on the server's side. Any other exception is a fault of our own."""

from kwokfast.logs import warn_sparingly


class Unavailable(Exception):
    """Trying again can help: a network fault, 401, 403, 429 or 5xx."""

    def __init__(
        self, problem: str, cause: str, remedy: str, status: int = 0, retry_after: float = 0.0
    ) -> None:
        super().__init__(f"{problem}: {cause}; {remedy}")
        self.problem, self.cause, self.remedy = problem, cause, remedy
        self.status, self.retry_after = status, retry_after

    def report(self, doing: str) -> None:
        warn_sparingly(
            (doing, self.problem),
            f"{self.problem}; retrying",
            doing=doing,
            cause=self.cause,
            remedy=self.remedy,
        )


class ApiError(Exception):
    """The server understood the request and will not do it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status, self.message = status, message
