class RegistryError(Exception):
    """An image could not be resolved. The message holds no secret."""
