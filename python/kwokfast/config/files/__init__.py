"""Reads users' JSON and YAML files, and checks them against models."""
