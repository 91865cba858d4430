"""Fits the settings of pulls to what a real cluster has measured."""
