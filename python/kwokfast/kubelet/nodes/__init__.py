"""Keeps nodes alive: their status and their leases."""
