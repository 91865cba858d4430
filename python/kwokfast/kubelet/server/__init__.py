"""The kubelet's own HTTP API, for all of our nodes at once."""
