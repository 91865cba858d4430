"""Experiments that run on the embedded cluster."""
