"""Runs pods as the built-in kubelet."""
