"""Makes groups of nodes, pods and devices on any cluster."""
