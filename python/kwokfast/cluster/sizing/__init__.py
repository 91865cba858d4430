"""The settings that a local cluster chooses for its number of nodes."""
