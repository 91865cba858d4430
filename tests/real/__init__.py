"""A real kubelet on a real containerd, as the judge. See `python -m tests.real --help`."""
