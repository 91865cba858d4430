"""Reads image sizes from OCI registries. The controller never uses this."""
