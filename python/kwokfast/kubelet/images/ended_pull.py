"""A pull that has ended, as the core tells of it."""

from typing import Literal, NamedTuple


class EndedPull(NamedTuple):
    number: int
    times: tuple[float, float, float]  # when it was queued, started and ended
    outcome: Literal["pulled", "failed", "cancelled"]
    size: int  # the image's
    error: str
    downloaded_at: float
    fetched: tuple[int, int]  # the bytes in all, and those from peers

    @property
    def phases(self) -> dict[str, float]:
        """Seconds. Unpacking that overlapped the download cost no time, so it counts as that."""
        queued_at, started_at, ended_at = self.times
        return {
            "queue": started_at - queued_at,
            "download": self.downloaded_at - started_at,
            "unpack": ended_at - self.downloaded_at,
        }
