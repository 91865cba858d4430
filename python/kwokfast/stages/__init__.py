"""Drives Stages without I/O: chooses one for an object, and turns its steps into patches."""
