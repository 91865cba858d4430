"""What does things to a run's cluster."""
