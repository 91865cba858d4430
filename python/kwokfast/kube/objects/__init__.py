"""Reads the fields of the API's objects. Nothing here does I/O."""
