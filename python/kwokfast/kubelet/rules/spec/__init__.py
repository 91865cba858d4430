"""Reads what a pod's spec and annotations ask for."""
