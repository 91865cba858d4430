class StartupError(RuntimeError):
    """A cluster or controller did not come up. The message has the cause."""
