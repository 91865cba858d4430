"""The errors that every layer may raise. A failed request is `kube.errors.ApiError`."""


class ConfigError(ValueError):
    """Bad usage or configuration. The message names the flag, or the file and field."""


class StartupError(RuntimeError):
    """A cluster or controller did not come up. The message has the cause."""


class MalformedObject(ValueError):
    """A field of an object is not what the API promises. Only its next version can help."""


class ProgramFailure(StartupError):
    """One of a cluster's programs did not come up, or died. Its `log` may name anything."""

    def __init__(self, program: str, summary: str, log: str) -> None:
        super().__init__(program, summary, log)
        self.program, self.summary, self.log = program, summary, log

    def __str__(self) -> str:
        return f"{self.program} {self.summary}:\n{self.log}"


class ClockUnavailable(StartupError):
    """A program cannot be put on simulated time here. The message has the remedy."""
