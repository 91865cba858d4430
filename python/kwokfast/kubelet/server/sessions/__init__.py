"""kubectl exec, attach and port-forward: their wire protocols, and what they reach on this host."""
