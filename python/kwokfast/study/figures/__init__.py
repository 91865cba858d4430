"""The figures of a run. One that the run cannot support is None."""
