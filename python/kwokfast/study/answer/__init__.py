"""Turns finished runs into figures, a finding, a page and tables."""
