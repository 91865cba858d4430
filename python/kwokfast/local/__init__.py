"""Everything for one machine: the embedded cluster, scaling, the demo and the Python API."""
