"""The tables that the controller keeps. Nothing here does I/O or reads a clock."""
