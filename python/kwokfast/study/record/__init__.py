"""Turns a cluster's nodes and pods into a study."""
