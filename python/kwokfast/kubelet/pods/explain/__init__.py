"""Answers `kwokfast explain`: why a pod is not Ready, and how long is left."""
