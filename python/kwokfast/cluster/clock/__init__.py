"""The simulated clock that all of a local cluster's programs share. Its supervisor runs it."""
