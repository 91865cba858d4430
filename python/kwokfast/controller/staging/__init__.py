"""Plays Stages on the cluster: one runner for every kind, with small hooks for nodes and pods."""
