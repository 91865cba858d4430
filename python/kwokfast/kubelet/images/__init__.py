"""Follows image pulls and runs image garbage collection."""
