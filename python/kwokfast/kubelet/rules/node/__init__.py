"""What a kubelet writes about its node and its lease."""
