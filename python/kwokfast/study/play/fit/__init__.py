"""Works out which pods would fit which nodes, as an autoscaler must before a node is there."""
