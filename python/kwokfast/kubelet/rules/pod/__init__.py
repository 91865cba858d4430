"""What a kubelet writes about a whole pod."""
