"""Assembles the controller from the packages below, and runs it."""
