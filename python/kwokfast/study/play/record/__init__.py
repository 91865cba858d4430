"""What notes what a run's cluster does, and decides nothing."""
