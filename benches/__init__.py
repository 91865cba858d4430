"""Benchmarks. Each checks its end state, so a run that skipped work fails. Linux only."""
