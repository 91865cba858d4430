"""Mounts pods' volumes, and provisions claims."""
