"""The fake kubelet."""
