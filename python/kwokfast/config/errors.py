class ConfigError(ValueError):
    """Bad usage or configuration. The message names the flag, or the file and field."""
