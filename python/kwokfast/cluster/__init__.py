"""A real control plane on loopback, and the nodes and pods that fill it."""
