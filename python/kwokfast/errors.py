"""The errors that every layer may raise. A failed request is `kube.errors.ApiError`."""


class ConfigError(ValueError):
    """Bad usage or configuration. The message names the flag, or the file and field."""


class StartupError(RuntimeError):
    """A cluster or controller did not come up. The message has the cause."""


class MalformedObject(ValueError):
    """A field of an object is not what the API promises. Only its next version can help."""


class ComponentFailure(StartupError):
    """One of the user's own programs did not come up, which makes a study's run invalid."""
