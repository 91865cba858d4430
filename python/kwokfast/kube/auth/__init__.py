"""Finds a cluster and logs in to it, as kubectl does."""
